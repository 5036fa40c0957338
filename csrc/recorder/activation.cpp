// Switches on the Python layer when the library is preloaded into an interpreter.
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

#include "recorder/recorder.h"
#include "recorder/session.h"
#include "recorder/settings.h"

namespace pytracer {
namespace {

bool pythonIsAboutToStart() {
    auto isInitialized = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
    if (!isInitialized) dlerror();  // or the program's first dlerror() would report ours
    return isInitialized && !isInitialized();
}

// Python imports the first `sitecustomize` on its path. Ours restores the variable, then imports
// the one that it shadowed.
void prependBootDirectory() {
    StackText<PATH_MAX> boot;
    addLibraryDirectory(boot);
    boot.add("/boot");
    const char* old = environmentValue("PYTHONPATH");
    if (old && strstr(old, boot.str())) return;
    const size_t capacity = boot.size() + (old ? strlen(old) : 0) + 2;
    char* buffer = static_cast<char*>(malloc(capacity));
    if (!buffer) return;
    Text path(buffer, capacity);
    path.add(boot.str());
    if (old) path.put(':').add(old);
    setenv("PYTHONPATH", path.str(), 1);
    free(buffer);
}

__attribute__((constructor)) void activate() {
    KeepErrno keep;
    if (settings().disabled || !pythonIsAboutToStart()) return;
    prependBootDirectory();
}

}  // namespace
}  // namespace pytracer

// For pytracer.start(). False when recording has begun, since one process has one trace.
PYTRACER_API bool pytracer_reload_settings() {
    if (pytracer::currentSession()) return false;
    pytracer::loadSettings();
    return true;
}

PYTRACER_API const char* pytracer_directory() {
    return pytracer::settings().directory;
}

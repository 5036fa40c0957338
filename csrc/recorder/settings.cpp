#include "recorder/settings.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "recorder/recorder.h"

namespace pytracer {
namespace {

// pytracer/collector/identity.py has the same list.
constexpr const char* kRunVariables[] = {"PYTRACER_RUN_ID", "SLURM_JOB_ID", "PBS_JOBID",
                                         "LSB_JOBID"};

Settings g_settings;
char g_libraryDirectory[PATH_MAX];
bool g_loaded;

void loadDirectory() {
    const char* given = environmentValue("PYTRACER_DIR");
    if (!given) given = "traces";
    Text directory(g_settings.directory, sizeof g_settings.directory);
    char current[PATH_MAX];
    if (given[0] != '/' && getcwd(current, sizeof current)) directory.add(current).put('/');
    directory.add(given);
}

void loadRun() {
    Text run(g_settings.run, sizeof g_settings.run);
    for (const char* name : kRunVariables) {
        if (const char* value = environmentValue(name)) {
            run.add(value);
            return;
        }
    }
}

// Containers can share /dev/shm without sharing pids, so the name holds the pid namespace.
void loadSpoolName() {
    Text name(g_settings.spoolName, sizeof g_settings.spoolName);
    name.add("pytracer-").number(geteuid()).put('-');
    char link[64];
    const ssize_t length = readlink("/proc/self/ns/pid", link, sizeof link);
    for (ssize_t i = 0; i < length; ++i) {
        if (link[i] >= '0' && link[i] <= '9') name.put(link[i]);
    }
    name.put('-');
    const char* given = environmentValue("PYTRACER_SPOOL");
    if (given && !strchr(given, '/')) {
        name.add(given);
    } else {
        name.hex(mixText(mixText(0, g_settings.directory), g_settings.run));
    }
}

void findLibraryDirectory() {
    Dl_info info;
    if (!dladdr(reinterpret_cast<void*>(&loadSettings), &info)) return;
    char* end = realpath(info.dli_fname, g_libraryDirectory) ? strrchr(g_libraryDirectory, '/')
                                                             : g_libraryDirectory;
    *end = '\0';
}

}  // namespace

const char* environmentValue(const char* name) {
    const size_t length = strlen(name);
    for (char** entry = environ; entry && *entry; ++entry) {
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=') {
            return (*entry)[length + 1] ? *entry + length + 1 : nullptr;
        }
    }
    return nullptr;
}

void loadSettings() {
    KeepErrno keep;
    const char* disable = environmentValue("PYTRACER_DISABLE");
    g_settings.disabled = disable && strcmp(disable, "0") != 0;
    const char* python = environmentValue("PYTRACER_PYTHON");
    Text(g_settings.python, sizeof g_settings.python).add(python ? python : "");
    loadDirectory();
    loadRun();
    loadSpoolName();
    if (!g_loaded) findLibraryDirectory();
    g_loaded = true;
}

// Another library's constructor can call in before ours has run.
const Settings& settings() {
    if (!g_loaded) loadSettings();
    return g_settings;
}

void addLibraryDirectory(Text& text) {
    text.add(g_libraryDirectory);
}

}  // namespace pytracer

bool pytracer_enabled() {
    return !pytracer::settings().disabled;
}

// The functions of a driver that the job has already loaded.
#pragma once

#include <dlfcn.h>

#include <cstdlib>

#include "recorder/settings.h"

namespace pytracer {

template <typename Function>
void resolve(void* library, const char* name, Function& function) {
    function = reinterpret_cast<Function>(dlsym(library, name));
}

// Fills `published` at most once, without a lock. `Api::resolveAll` leaves null what is missing.
template <typename Api>
bool findLibrary(const char* name, const Api*& published) {
    if (__atomic_load_n(&published, __ATOMIC_ACQUIRE)) return true;
    void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    auto* api = static_cast<Api*>(library ? calloc(1, sizeof(Api)) : nullptr);
    if (api) {
        api->resolveAll(library);
        const Api* none = nullptr;
        if (!__atomic_compare_exchange_n(&published, &none, api, false, __ATOMIC_RELEASE,
                                         __ATOMIC_ACQUIRE)) {
            free(api);
        }
    }
    dlerror();
    return api != nullptr;
}

// As it is now: Ray sets it inside a worker that has long been running.
inline void describeVisibleDevices(const char* variable, Text& json) {
    constexpr size_t kLongest = 700;  // sixteen UUIDs
    const char* visible = environmentValue(variable);
    if (visible) json.add(",\"visible\":").quoted(visible, kLongest);
}

}  // namespace pytracer

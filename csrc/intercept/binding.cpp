#include "intercept/binding.h"

#include <dlfcn.h>

#include <cstring>
#include <initializer_list>

#include "intercept/graphs.h"
#include "intercept/loaded_object.h"
#include "intercept/lookup.h"
#include "intercept/torch_calls.h"
#include "recorder/recorder.h"
#include "recorder/text.h"

namespace pytracer {
namespace {

constexpr int kMostTries = 8;

struct LoaderCounts {
    unsigned long long added, removed;
};

// Used only inside forEachObject, which admits one thread at a time.
LoaderCounts g_bound;
size_t g_boundObjects;

bool g_started;

// What ThreadSanitizer cannot see is the loader's lock, so the accesses are atomic.
template <typename T>
T exchange(T& place, T value) {
    return __atomic_exchange_n(&place, value, __ATOMIC_RELAXED);
}

// A collective library, or another tool's interposer. Its calls to itself are not the job's.
bool isProvider(const LoadedObject& object) {
    for (const Library* library : {&kNccl, &kHccl}) {
        for (size_t i = 0; i < library->entryPointCount; ++i) {
            if (object.definition(library->entryPoints[i].name)) return true;
        }
    }
    return false;
}

struct Definitions {
    void* first = nullptr;
    int count = 0;
    bool includeSought = false;
};

Definitions definitionsOf(const char* name, const void* sought = nullptr) {
    Definitions found;
    forEachObject([&](const dl_phdr_info& info) {
        if (void* address = LoadedObject(info).definition(name)) {
            if (found.count++ == 0) found.first = address;
            found.includeSought |= address == sought;
        }
        return false;
    });
    return found;
}

void warnUntraced(const char* name, const char* why) {
    if (graphEntryPointNamed(name)) return;  // in any program that uses a GPU, distributed or not
    StackText<256> text;
    pytracer_warn(text.add("some calls of ").add(name).add(" are not traced: ").add(why).str());
}

void bindImport(const LoadedObject& object, const Import& import, const EntryPoint& entry) {
    void* current = __atomic_load_n(import.slot, __ATOMIC_RELAXED);
    const Definitions found = definitionsOf(import.name, current);
    const bool lazy = import.isCall && object.contains(current);
    // Only the program itself is sure to search in load order.
    if (lazy && found.count > 1 && !object.isProgram()) {
        return warnUntraced(import.name, "several libraries define it");
    }
    void* real = found.includeSought ? current : lazy ? found.first : nullptr;
    if (real && !object.store(import.slot, entry.wrap(real))) {
        warnUntraced(import.name, "the system refuses to redirect it");
    }
}

void bindObject(const LoadedObject& object) {
    if (object.definition("HcclAllReduce")) followTorchCalls();
    if (object.contains(&g_bound)) return;
    const bool provides = isProvider(object);
    object.forEachImport([&](const Import& import) {
        if (const EntryPoint* entry = entryPointNamed(import.name)) {
            if (!provides && !object.definition(import.name)) bindImport(object, import, *entry);
        } else if (import.name[0] == 'd' && strcmp(import.name, "dlsym") == 0) {
            void* current = __atomic_load_n(import.slot, __ATOMIC_RELAXED);
            const bool lazy = import.isCall && object.contains(current);
            if (void* hook = dlsymReplacing(current, lazy)) object.store(import.slot, hook);
        }
    });
}

// A new provider can be what an older object's unresolved import is waiting for.
void bindFrom(size_t first) {
    size_t index = 0, count = 0;
    forEachObject([&](const dl_phdr_info& info) {
        if (first > 0 && count >= first && isProvider(LoadedObject(info))) first = 0;
        ++count;
        return false;
    });
    forEachObject([&](const dl_phdr_info& info) {
        if (index++ >= first) bindObject(LoadedObject(info));
        return false;
    });
    exchange(g_boundObjects, count);
}

// False if an object arrived meanwhile. It may not be relocated yet, and must not be touched.
bool tryToBind() {
    unsigned long long added = 0;
    bool settled = false;
    forEachObject([&](const dl_phdr_info& info) {
        added = info.dlpi_adds;
        settled = added == __atomic_load_n(&g_bound.added, __ATOMIC_RELAXED);
        return true;
    });
    if (settled) return true;
    prepareLookups();
    Dl_info ignored;
    dladdr(&g_bound, &ignored);  // returns only when no other thread is inside dlopen
    forEachObject([&](const dl_phdr_info& info) {
        settled = info.dlpi_adds == added;
        if (settled && exchange(g_bound.added, added) != added) {
            const bool shifted = exchange(g_bound.removed, info.dlpi_subs) != info.dlpi_subs;
            bindFrom(shifted ? 0 : exchange(g_boundObjects, size_t{0}));
        }
        return true;
    });
    return settled;
}

__attribute__((constructor)) void bindAtStart() {
    __atomic_store_n(&g_started, true, __ATOMIC_RELAXED);
    bindNewObjects();
}

// Null unless a dependency of `user`, at most `depth` steps away, defines it.
void* definitionBelow(const LoadedObject& user, const char* name, int depth) {
    void* found = user.definition(name);
    if (found || depth == 0) return found;
    forEachObject([&](const dl_phdr_info& info) {
        const LoadedObject object(info);
        if (user.needs(object)) found = definitionBelow(object, name, depth - 1);
        return found != nullptr;
    });
    return found;
}

void* definitionNear(const void* address, const char* name, int depth) {
    void* found = nullptr;
    forEachObject([&](const dl_phdr_info& info) {
        const LoadedObject object(info);
        if (object.contains(address)) found = definitionBelow(object, name, depth);
        return object.contains(address);
    });
    return found;
}

}  // namespace

const EntryPoint* entryPointNamed(const char* name) {
    for (const Library* library : {&kNccl, &kHccl}) {
        if (name[0] != library->prefix[0]) continue;
        if (strncmp(name, library->prefix, strlen(library->prefix)) != 0) continue;
        for (size_t i = 0; i < library->entryPointCount; ++i) {
            if (strcmp(name, library->entryPoints[i].name) == 0) return &library->entryPoints[i];
        }
    }
    return graphEntryPointNamed(name);
}

void bindNewObjects() {
    if (!pytracer_enabled()) return;
    KeepErrno keep;
    for (int tries = 0; tries < kMostTries && !tryToBind(); ++tries) continue;
}

void* definitionLinkedTo(const void* code, const char* name) {
    return definitionNear(code, name, 2);
}

// New versions of CANN keep the collectives and the queries in two libraries.
void* siblingOf(Real real, const char* name) {
    if (void* found = definitionNear(real.address, name, 1)) return found;
    const Definitions found = definitionsOf(name);
    return found.count == 1 ? found.first : nullptr;
}

}  // namespace pytracer

PYTRACER_API void pytracer_bind_shims() {
    pytracer::bindNewObjects();
}

// gprof's hook. The start-up code of every shared object calls it if it exists: after relocation,
// and before the object's own constructors.
PYTRACER_API PYTRACER_EARLY void __gmon_start__() {
    if (__atomic_load_n(&pytracer::g_started, __ATOMIC_RELAXED)) pytracer::bindNewObjects();
}

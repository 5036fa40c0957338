#include "intercept/lookup.h"

#include <dlfcn.h>

#include "intercept/binding.h"
#include "recorder/recorder.h"

// Each entry saves its arguments, adds its return address, and asks its function for a Decision.
// Then it returns the answer, or jumps on as if it had never been called.
#if defined(__x86_64__)
#define PYTRACER_FIRST_GLIBC "GLIBC_2.2.5"
#define PYTRACER_ENTRY_BODY(decide) \
    "endbr64\n"                     \
    "mov (%rsp), %rdx\n"            \
    "push %rdi\n"                   \
    "push %rsi\n"                   \
    "push %rsi\n"                   \
    ".cfi_adjust_cfa_offset 24\n"   \
    "call " decide                  \
    "\n"                            \
    "pop %rsi\n"                    \
    "pop %rsi\n"                    \
    "pop %rdi\n"                    \
    ".cfi_adjust_cfa_offset -24\n"  \
    "test %rax, %rax\n"             \
    "jz 1f\n"                       \
    "ret\n"                         \
    "1: jmp *%rdx\n"
#else
#define PYTRACER_FIRST_GLIBC "GLIBC_2.17"
#define PYTRACER_ENTRY_BODY(decide) \
    "hint 34\n"                     \
    "stp x29, x30, [sp, -32]!\n"    \
    ".cfi_def_cfa_offset 32\n"      \
    ".cfi_offset 29, -32\n"         \
    ".cfi_offset 30, -24\n"         \
    "mov x29, sp\n"                 \
    "stp x0, x1, [sp, 16]\n"        \
    "mov x2, x30\n"                 \
    "bl " decide                    \
    "\n"                            \
    "mov x16, x1\n"                 \
    "mov x17, x0\n"                 \
    "ldp x0, x1, [sp, 16]\n"        \
    "ldp x29, x30, [sp], 32\n"      \
    ".cfi_restore 29\n"             \
    ".cfi_restore 30\n"             \
    ".cfi_def_cfa_offset 0\n"       \
    "cbz x17, 1f\n"                 \
    "mov x0, x17\n"                 \
    "ret\n"                         \
    "1: br x16\n"
#endif

// clang-format off
#define PYTRACER_ENTRY(name, decide)                                                  \
    asm(".pushsection .text\n.p2align 4\n.globl " name "\n.type " name ", %function\n" \
        name ":\n.cfi_startproc\n" PYTRACER_ENTRY_BODY(decide) ".cfi_endproc\n"       \
        ".size " name ", . - " name "\n.popsection\n")
// clang-format on

// Reached by name, when the library is preloaded.
PYTRACER_ENTRY("dlsym", "pytracer_decide_exported");
// Reached from import slots that the loader had bound elsewhere.
PYTRACER_ENTRY("pytracer_redirected_dlsym", "pytracer_decide_redirected");
asm(".hidden pytracer_redirected_dlsym");
extern "C" __attribute__((visibility("hidden"))) void* pytracer_redirected_dlsym(void*,
                                                                                 const char*);

namespace pytracer {
namespace {

using Dlsym = void* (*)(void*, const char*);

struct Decision {
    void* answer;
    Dlsym otherwise;
};

Dlsym g_libc;
Dlsym g_next;   // after this library: libc's, or another tool's interposer
Dlsym g_first;  // what the loader binds callers to, apart from this library

PYTRACER_EARLY Dlsym nextDlsym() {
    Dlsym next = __atomic_load_n(&g_next, __ATOMIC_ACQUIRE);
    if (next) return next;
    void* versioned = dlvsym(RTLD_NEXT, "dlsym", PYTRACER_FIRST_GLIBC);
    if (!versioned) versioned = dlvsym(RTLD_DEFAULT, "dlsym", PYTRACER_FIRST_GLIBC);
    const auto libc = reinterpret_cast<Dlsym>(versioned);
    next = reinterpret_cast<Dlsym>(libc(RTLD_NEXT, "dlsym"));
    if (!next) next = libc;
    __atomic_store_n(&g_libc, libc, __ATOMIC_RELAXED);
    __atomic_store_n(&g_next, next, __ATOMIC_RELEASE);
    return next;
}

// Null leaves the look-up, and its error if it fails, to the loader.
void* wrapperFor(void* handle, const char* name, const void* caller, Dlsym lookUp) {
    const EntryPoint* entry = entryPointNamed(name);
    if ((handle == RTLD_DEFAULT && !entry) || !pytracer_enabled()) return nullptr;
    bindNewObjects();
    if (!entry) return nullptr;
    void* real = lookUp(handle, name);
    // RTLD_DEFAULT includes the caller's own dependencies, which a call from here does not see.
    if (!real && handle == RTLD_DEFAULT) real = definitionLinkedTo(caller, name);
    if (!real) return nullptr;
    dlerror();
    return entry->wrap(real);
}

PYTRACER_EARLY Decision decide(void* handle, const char* name, const void* caller, Dlsym lookUp) {
    const bool mayBeHooked = name && (name[0] == 'n' || name[0] == 'H') && name[1] == 'c';
    const bool concernsUs = name && handle != RTLD_NEXT && (handle != RTLD_DEFAULT || mayBeHooked);
    return {concernsUs ? wrapperFor(handle, name, caller, lookUp) : nullptr, lookUp};
}

}  // namespace

extern "C" PYTRACER_EARLY __attribute__((used)) Decision
pytracer_decide_exported(void* handle, const char* name, const void* caller) {
    return decide(handle, name, caller, nextDlsym());
}

extern "C" __attribute__((used)) Decision pytracer_decide_redirected(void* handle, const char* name,
                                                                     const void* caller) {
    return decide(handle, name, caller, __atomic_load_n(&g_first, __ATOMIC_ACQUIRE));
}

void prepareLookups() {
    if (__atomic_load_n(&g_first, __ATOMIC_ACQUIRE)) return;
    const Dlsym next = nextDlsym();
    const Dlsym libc = __atomic_load_n(&g_libc, __ATOMIC_RELAXED);
    const auto first = reinterpret_cast<Dlsym>(libc(RTLD_DEFAULT, "dlsym"));
    __atomic_store_n(&g_first, first && first != &dlsym ? first : next, __ATOMIC_RELEASE);
}

// Other interposers come by libc's own dlsym in order to pass calls on, and must keep it.
void* dlsymReplacing(void* current, bool lazy) {
    const auto bound = reinterpret_cast<Dlsym>(current);
    const bool replaceable = lazy || bound == __atomic_load_n(&g_first, __ATOMIC_RELAXED);
    return replaceable ? reinterpret_cast<void*>(&pytracer_redirected_dlsym) : nullptr;
}

}  // namespace pytracer

// How processes end. A process reports its own exit; only its parent learns of a fatal signal,
// so a preloaded parent reports what the wait calls tell it.
#include "recorder/exits.h"

#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "recorder/collector_link.h"
#include "recorder/journal.h"
#include "recorder/recorder.h"
#include "recorder/settings.h"

namespace pytracer {
namespace {

pid_t (*g_wait4)(pid_t, int*, int, rusage*);
int (*g_waitid)(idtype_t, id_t, siginfo_t*, int);

// Resolved now because shells wait inside signal handlers, where dlsym is not safe.
__attribute__((constructor)) void resolveWaitCalls() {
    g_wait4 = reinterpret_cast<decltype(g_wait4)>(dlsym(RTLD_NEXT, "wait4"));
    g_waitid = reinterpret_cast<decltype(g_waitid)>(dlsym(RTLD_NEXT, "waitid"));
}

bool appendExit(const char* journal, bool signalled, int code, const char* by) {
    StackText<96> json;
    json.add("{\"how\":").quoted(signalled ? "signal" : "exit").add(",\"code\":").number(code);
    json.add(",\"by\":").quoted(by).put('}');
    return appendEvent(journal, 0, "exit", json.str());
}

void reportChildExit(pid_t child, bool signalled, int code) {
    KeepErrno keep;
    if (settings().disabled) return;
    for (const char* base : kSpoolBases) {
        StackText<320> journal;
        journal.add(base).put('/').add(settings().spoolName).put('/').number(child);
        if (appendExit(journal.str(), signalled, code, "parent")) return;
    }
}

pid_t waitAndReport(pid_t pid, int* status, int options, rusage* usage) {
    int own = 0;
    if (!status) status = &own;
    const pid_t child = g_wait4 ? g_wait4(pid, status, options, usage)
                                : syscall(SYS_wait4, pid, status, options, usage);
    if (child > 0 && WIFEXITED(*status)) reportChildExit(child, false, WEXITSTATUS(*status));
    if (child > 0 && WIFSIGNALED(*status)) reportChildExit(child, true, WTERMSIG(*status));
    return child;
}

}  // namespace
}  // namespace pytracer

using namespace pytracer;

// Also for exits that run no handlers, such as os._exit.
PYTRACER_API void pytracer_exiting(int status) {
    KeepErrno keep;
    Session* current = currentSession();
    if (!current || current->pid != getpid()) return;
    appendExit(current->journal, false, status & 0xff, "self");
    awaitCollector(*current);
}

void pytracer::reportOwnExit() {
    on_exit([](int status, void*) { pytracer_exiting(status); }, nullptr);
}

// Before glibc 2.24 the status of wait, wait3 and wait4 is declared as void*.
#ifdef __WAIT_STATUS
using StatusPointer = __WAIT_STATUS;
#else
using StatusPointer = int*;
#endif

PYTRACER_API pid_t wait(StatusPointer status) {
    return waitAndReport(-1, static_cast<int*>(status), 0, nullptr);
}

PYTRACER_API pid_t waitpid(pid_t pid, int* status, int options) {
    return waitAndReport(pid, status, options, nullptr);
}

PYTRACER_API pid_t wait3(StatusPointer status, int options, rusage* usage) noexcept {
    return waitAndReport(-1, static_cast<int*>(status), options, usage);
}

PYTRACER_API pid_t wait4(pid_t pid, StatusPointer status, int options, rusage* usage) noexcept {
    return waitAndReport(pid, static_cast<int*>(status), options, usage);
}

PYTRACER_API int waitid(idtype_t kind, id_t id, siginfo_t* info, int options) {
    const int result = g_waitid ? g_waitid(kind, id, info, options)
                                : syscall(SYS_waitid, kind, id, info, options, nullptr);
    if (result == 0 && info && info->si_pid > 0 &&
        (info->si_code == CLD_EXITED || info->si_code == CLD_KILLED ||
         info->si_code == CLD_DUMPED)) {
        reportChildExit(info->si_pid, info->si_code != CLD_EXITED, info->si_status);
    }
    return result;
}

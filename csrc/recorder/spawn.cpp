#include "recorder/spawn.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace pytracer {
namespace {

constexpr size_t kStackBytes = 128 * 1024;
constexpr long kCloseRange = 436;  // the same on x86-64 and aarch64; older headers lack it
constexpr rlim_t kMostDescriptors = 65536;

// The job's settings for its own interpreter must not reach the collector's.
constexpr const char* kDroppedVariables[] = {
    "LD_PRELOAD=", "PYTHONHOME=", "PYTHONINSPECT=", "OMP_PROC_BIND=", "OMP_PLACES="};

struct Launch {
    const char* const* command;
    char** environment;
    int inherited;
    char* stacks;
    bool failed;
};

char** cleanEnvironment() {
    size_t count = 0;
    while (environ && environ[count]) ++count;
    auto** kept = static_cast<char**>(calloc(count + 1, sizeof(char*)));
    for (size_t i = 0, next = 0; kept && i < count; ++i) {
        bool dropped = false;
        for (const char* prefix : kDroppedVariables) {
            dropped |= strncmp(environ[i], prefix, strlen(prefix)) == 0;
        }
        if (!dropped) kept[next++] = environ[i];
    }
    return kept;
}

void closeInheritedDescriptors() {
    if (syscall(kCloseRange, kInheritedDescriptor + 1u, ~0u, 0u) == 0) return;
    rlimit limit{1024, 1024};
    getrlimit(RLIMIT_NOFILE, &limit);
    for (rlim_t fd = kInheritedDescriptor + 1; fd < limit.rlim_cur && fd < kMostDescriptors; ++fd)
        syscall(SYS_close, fd);
}

// Shares the job's memory until exec, with every signal blocked. The program unblocks them.
int execute(void* argument) {
    auto* launch = static_cast<Launch*>(argument);
    setsid();
    dup2(launch->inherited, kInheritedDescriptor);
    fcntl(kInheritedDescriptor, F_SETFD, 0);
    close(STDIN_FILENO);
    open("/dev/null", O_RDWR);  // takes the lowest free number, with no close-on-exec
    dup2(STDIN_FILENO, STDOUT_FILENO);
    dup2(STDIN_FILENO, STDERR_FILENO);
    closeInheritedDescriptors();
    // Not the job's directory, where a file could shadow a module that the program imports.
    if (chdir("/") == 0) {
        execve(launch->command[0], const_cast<char**>(launch->command), launch->environment);
    }
    launch->failed = true;
    return 127;
}

int orphan(void* argument) {
    auto* launch = static_cast<Launch*>(argument);
    if (clone(execute, launch->stacks + kStackBytes, CLONE_VM | CLONE_VFORK | SIGCHLD, launch) <
        0) {
        launch->failed = true;
    }
    return 0;
}

}  // namespace

// clone, not fork: fork would copy the job's page tables and run its fork handlers.
bool spawnDetached(const char* const* command, int inherited) {
    void* stacks = mmap(nullptr, 2 * kStackBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stacks == MAP_FAILED) return false;
    Launch launch{command, cleanEnvironment(), inherited, static_cast<char*>(stacks), false};
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    const int child = launch.environment ? clone(orphan, launch.stacks + 2 * kStackBytes,
                                                 CLONE_VM | CLONE_VFORK, &launch)
                                         : -1;
    if (child > 0) syscall(SYS_wait4, child, nullptr, __WCLONE, nullptr);
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    free(launch.environment);
    munmap(stacks, 2 * kStackBytes);
    return child > 0 && !launch.failed;
}

}  // namespace pytracer

#include "recorder/session.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "recorder/collector_link.h"
#include "recorder/exits.h"
#include "recorder/journal.h"
#include "recorder/positions.h"
#include "recorder/recorder.h"
#include "recorder/settings.h"
#include "recorder/sites.h"

namespace pytracer {

Session g_session;
__thread ThreadState t_state;

namespace {

constexpr uint32_t kLargestRing = 1 << 17;  // 8 MB
constexpr uint32_t kSmallestRing = 1 << 13;
// Containers often have 64 MB of shared memory, which data loaders and NCCL need too.
constexpr uint64_t kShareOfFreeSpace = 32;

pthread_mutex_t g_opening = PTHREAD_MUTEX_INITIALIZER;
bool g_failed;
bool g_handlersInstalled;  // a forked child inherits both the flag and the handlers

size_t bytesFor(uint32_t capacity) {
    return kRingHeaderBytes + sizeof(Slot) * capacity;
}

uint32_t affordableCapacity(const char* base) {
    struct statvfs space;
    if (statvfs(base, &space) != 0) return 0;
    uint64_t budget = space.f_blocks ? space.f_bavail * space.f_frsize / kShareOfFreeSpace : ~0ull;
    rlimit fileSize;  // going past it would raise SIGXFSZ
    if (getrlimit(RLIMIT_FSIZE, &fileSize) == 0 && fileSize.rlim_cur < budget) {
        budget = fileSize.rlim_cur;
    }
    uint32_t capacity = kLargestRing;
    while (capacity >= kSmallestRing && bytesFor(capacity) > budget) capacity /= 2;
    if (capacity < kSmallestRing) errno = ENOSPC;
    return capacity >= kSmallestRing ? capacity : 0;
}

// An idle collector removes the spool, so it can vanish between any two of these steps.
int createInSpool(const char* spool, const char* path) {
    for (int attempt = 0; attempt < 5; ++attempt) {
        struct stat status;
        if (mkdir(spool, 0700) != 0 && errno != EEXIST) return -1;
        if (lstat(spool, &status) != 0) continue;
        if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid()) {
            errno = EACCES;
            return -1;
        }
        const int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd >= 0 || errno != ENOENT) return fd;
    }
    return -1;
}

// Allocating every page now means that a full file system cannot raise SIGBUS later.
void* mapRing(const char* spool, const char* path, size_t bytes) {
    const int fd = createInSpool(spool, path);
    if (fd < 0) return nullptr;
    int error;
    while ((error = posix_fallocate(fd, 0, bytes)) == EINTR) continue;
    void* memory = MAP_FAILED;
    if (error == 0) {
        memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
        error = errno;
    }
    close(fd);
    if (memory != MAP_FAILED) return memory;
    unlink(path);
    rmdir(spool);
    errno = error;
    return nullptr;
}

bool startJournal(const Session& opened, int64_t now) {
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    StackText<2 * PATH_MAX> json;
    json.add("{\"host\":").quoted(host).add(",\"pid\":").number(opened.pid);
    json.add(",\"started_ns\":").number(now).add(",\"run\":").quoted(settings().run);
    json.add(",\"directory\":").quoted(settings().directory).put('}');
    if (!appendEvent(opened.journal, O_CREAT, "recording", json.str())) return false;
    // A parent knows only the pid when it reports how this process ended.
    StackText<320> byPid;
    byPid.add(opened.spool).put('/').number(opened.pid);
    unlink(byPid.str());
    return symlink(opened.journal, byPid.str()) == 0;
}

bool openUnder(const char* base, Session& opened) {
    const uint32_t capacity = affordableCapacity(base);
    if (capacity == 0) return false;
    const int64_t now = pytracer_now_ns();
    opened.pid = getpid();
    opened.ringBytes = bytesFor(capacity);
    Text(opened.spool, sizeof opened.spool).add(base).put('/').add(settings().spoolName);
    StackText<320> path;
    path.add(opened.spool).put('/').number(opened.pid).put('-').number(now);
    Text(opened.journal, sizeof opened.journal).add(path.str()).add(".journal");
    void* memory = mapRing(opened.spool, path.add(".ring").str(), opened.ringBytes);
    if (!memory) return false;
    if (!startJournal(opened, now)) {
        munmap(memory, opened.ringBytes);
        unlink(opened.journal);
        unlink(path.str());
        return false;
    }
    opened.ring.format(memory, capacity);
    return true;
}

// A forked worker must not write into its parent's ring. The mapping stays, since the forking
// thread may be part of the way through a record.
void forgetInChild() {
    g_session.isOpen = false;
    g_opening = PTHREAD_MUTEX_INITIALIZER;
    t_state.id = 0;
}

void begin() {
    if (g_handlersInstalled) {
        resetPositions();
        resetSites();
    } else {
        pthread_atfork(nullptr, nullptr, forgetInChild);
        reportOwnExit();
        g_handlersInstalled = true;
    }
    for (const char* base : kSpoolBases) {
        if (!openUnder(base, g_session)) continue;
        __atomic_store_n(&g_session.isOpen, true, __ATOMIC_RELEASE);
        if (base != kSpoolBases[0]) {
            pytracer_notice("/dev/shm is full or missing, so rings are kept in /tmp");
        }
        findCollector(g_session);
        return;
    }
    __atomic_store_n(&g_failed, true, __ATOMIC_RELAXED);
    StackText<256> warning;
    warning.add("cannot create a ring in /dev/shm or /tmp (").add(strerror(errno));
    pytracer_warn(warning.add("); this process is not traced").str());
}

}  // namespace

Session* openSession() {
    if (settings().disabled || __atomic_load_n(&g_failed, __ATOMIC_RELAXED)) return nullptr;
    KeepErrno keep;
    pthread_mutex_lock(&g_opening);
    if (!g_session.isOpen && !g_failed) begin();
    pthread_mutex_unlock(&g_opening);
    return currentSession();
}

int32_t learnThreadId() {
    return t_state.id = static_cast<int32_t>(syscall(SYS_gettid));
}

}  // namespace pytracer

int64_t pytracer_now_ns() {
    return pytracer::nowNs();
}

// Whether this process has recorded anything. A forked child has not.
PYTRACER_API bool pytracer_recording() {
    return pytracer::currentSession() != nullptr;
}

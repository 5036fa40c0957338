#include "recorder/collector_link.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "recorder/recorder.h"
#include "recorder/settings.h"
#include "recorder/spawn.h"

namespace pytracer {

int64_t g_nextCollectorCheckNs;

namespace {

constexpr int64_t kSecond = 1000000000;
constexpr int kMostStarts = 5;

int g_starts;

// The library lies in PREFIX/lib/pythonX.Y/site-packages/pytracer/_native.
bool addInterpreter(Text& python) {
    if (settings().python[0] && access(settings().python, X_OK) == 0) {
        python.add(settings().python);
        return true;
    }
    StackText<PATH_MAX> library;
    addLibraryDirectory(library);
    const char* version = nullptr;
    for (const char* at = library.str(); (at = strstr(at, "/python3")); ++at) version = at;
    if (!version) return false;
    const char* lib = version - 1;
    while (lib > library.str() && *lib != '/') --lib;

    StackText<PATH_MAX> own;
    for (const char* at = library.str(); at < lib; ++at) own.put(*at);
    for (const char* prefix : {own.str(), "/usr/local", "/usr", "/opt/conda"}) {
        StackText<PATH_MAX> candidate;
        candidate.add(prefix).add("/bin/");
        for (const char* at = version + 1; *at && *at != '/'; ++at) candidate.put(*at);
        if (access(candidate.str(), X_OK) != 0) continue;
        python.add(candidate.str());
        return true;
    }
    return false;
}

void startCollector(const Session& session, int lock) {
    const int starts = __atomic_add_fetch(&g_starts, 1, __ATOMIC_RELAXED);
    if (starts > kMostStarts) return;
    if (__atomic_load_n(&session.ring.header().collectorSeenNs, __ATOMIC_RELAXED) != 0) {
        pytracer_warn("the collector is gone; starting another");
    } else if (starts > 1) {
        pytracer_warn("the collector did not start; `pytracer doctor` says why");
    }
    StackText<PATH_MAX> python;
    const bool found = addInterpreter(python);
    StackText<8> descriptor;
    descriptor.number(kInheritedDescriptor);
    const char* command[] = {python.str(),     "-m",   "pytracer.collector", session.spool,
                             descriptor.str(), nullptr};
    if (!found || !spawnDetached(command, lock)) {
        pytracer_warn(
            "cannot start a collector, so nothing is saved; set PYTRACER_PYTHON to a Python "
            "that has pytracer");
    }
}

void printCollectorWarning(RingHeader& header) {
    if (__atomic_exchange_n(&header.warningReady, 0, __ATOMIC_ACQUIRE)) {
        pytracer_warn(header.warning);
    }
}

bool isSaved(const Session& session, uint64_t ticket) {
    const RingHeader& header = session.ring.header();
    struct stat journal;
    return stat(session.journal, &journal) != 0 ||
           (__atomic_load_n(&header.savedTicket, __ATOMIC_ACQUIRE) >= ticket &&
            __atomic_load_n(&header.savedJournalBytes, __ATOMIC_ACQUIRE) >=
                static_cast<uint64_t>(journal.st_size));
}

}  // namespace

void findCollector(Session& session) {
    __atomic_store_n(&g_nextCollectorCheckNs, pytracer_now_ns() + kSecond, __ATOMIC_RELAXED);
    const int lock = open(session.spool, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0) return;
    if (flock(lock, LOCK_EX | LOCK_NB) == 0) startCollector(session, lock);
    close(lock);
}

void checkCollectorNow(Session& session, int64_t now) {
    KeepErrno keep;
    __atomic_store_n(&g_nextCollectorCheckNs, now + kSecond, __ATOMIC_RELAXED);
    RingHeader& header = session.ring.header();
    printCollectorWarning(header);
    if (now - __atomic_load_n(&header.collectorSeenNs, __ATOMIC_RELAXED) > kSecond / 2) {
        findCollector(session);
    }
}

void awaitCollector(Session& session) {
    findCollector(session);
    const uint64_t ticket = __atomic_load_n(&session.ring.header().nextTicket, __ATOMIC_RELAXED);
    const int64_t began = pytracer_now_ns();
    while (!isSaved(session, ticket) && llabs(pytracer_now_ns() - began) < kSecond) usleep(5000);
    printCollectorWarning(session.ring.header());
}

}  // namespace pytracer

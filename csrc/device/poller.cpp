#include "device/poller.h"

#include <linux/futex.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>
#include <new>

#include "device/lane.h"
#include "intercept/lock.h"
#include "recorder/recorder.h"
#include "recorder/session.h"

namespace pytracer {
namespace {

constexpr long kMillisecond = 1000000;
constexpr uint32_t kMostOpenSpans = 8192;
constexpr long kPollNs = 100 * kMillisecond;
// Timed marks need short windows, from which the offset between the clocks is learnt.
constexpr long kBusyTimedPollNs = 2 * kMillisecond, kIdleTimedPollNs = 20 * kMillisecond;
constexpr int kBusyPolls = 500;
constexpr long kLongestWaitNs = 200 * kMillisecond;
constexpr useconds_t kLookAgainUs = 200;

struct State {
    Span* handedOver;  // newest first; the job's threads push, the poller takes all
    uint32_t openSpans;
    uint32_t requests;  // for a poll at once; a futex
    uint32_t served;
    int64_t askingSinceNs;  // 0 between polls
    bool started;
    bool timed;
    bool exiting;
};

State g_state;

template <typename T>
T load(const T& place) {
    return __atomic_load_n(&place, __ATOMIC_SEQ_CST);
}

template <typename T>
void store(T& place, T value) {
    __atomic_store_n(&place, value, __ATOMIC_SEQ_CST);
}

void forgetSpans() {
    g_state = {};
}

Span* takeHandedOver() {
    Span* oldest = nullptr;
    Span* newer = __atomic_exchange_n(&g_state.handedOver, nullptr, __ATOMIC_ACQUIRE);
    while (Span* span = newer) {
        newer = span->next;
        span->next = oldest;
        oldest = span;
    }
    return oldest;
}

void addToLane(Lane*& lanes, Span* span) {
    Lane** link = &lanes;
    while (*link && !(*link)->append(span)) link = &(*link)->next;
    if (*link) return;
    if (void* memory = malloc(sizeof(Lane))) {
        *link = new (memory) Lane(span);
        return;
    }
    for (const MarkedCall& call : *span) pytracer_mark(call.id, Mark::ClearFlags, span->flag());
}

// While the process exits, its driver may be half gone.
void readLanes(Lane*& lanes, int64_t beganNs, bool wasRequested, bool exiting) {
    for (Span* waiting = takeHandedOver(); Span* span = waiting;) {
        waiting = span->next;
        addToLane(lanes, span);
    }
    for (Lane** link = &lanes; Lane* lane = *link;) {
        const uint32_t before = lane->size();
        if (!exiting || lane->context().readsWithoutCalls) lane->read();
        if (wasRequested && !exiting) lane->failAborted(beganNs);
        __atomic_sub_fetch(&g_state.openSpans, before - lane->size(), __ATOMIC_RELAXED);
        if (lane->size() > 0) {
            link = &lane->next;
        } else {
            *link = lane->next;
            free(lane);
        }
    }
}

void* poll(void*) {
    prctl(PR_SET_NAME, "pytracer");
    Lane* lanes = nullptr;
    for (int quietPolls = 0;;) {
        const long timedNs = quietPolls < kBusyPolls ? kBusyTimedPollNs : kIdleTimedPollNs;
        const timespec pause{0, load(g_state.timed) ? timedNs : kPollNs};
        syscall(SYS_futex, &g_state.requests, FUTEX_WAIT_PRIVATE, load(g_state.served), &pause);
        quietPolls = load(g_state.openSpans) > 0 ? 0 : quietPolls + (quietPolls < kBusyPolls);

        const uint32_t requests = load(g_state.requests);
        const int64_t beganNs = pytracer_now_ns();
        store(g_state.askingSinceNs, beganNs);
        const bool exiting = load(g_state.exiting);
        readLanes(lanes, beganNs, requests != load(g_state.served), exiting);
        Session* current = currentSession();
        if (current && !exiting) store(current->ring.header().polledNs, beganNs);
        store(g_state.askingSinceNs, int64_t{0});
        store(g_state.served, requests);
        if (exiting) return nullptr;
    }
}

// Runs before the recorder's exit handler and the driver's, which were installed earlier.
void stopAtExit() {
    store(g_state.exiting, true);
    pollNow();
    store(g_state.started, false);
}

}  // namespace

bool startPoller(bool timed) {
    if (timed) store(g_state.timed, true);
    if (load(g_state.exiting)) return false;
    if (__atomic_exchange_n(&g_state.started, true, __ATOMIC_SEQ_CST)) return true;
    forgetAtFork<forgetSpans>();
    atexit(stopAtExit);
    sigset_t all, before;  // the job's signals must reach the job's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const bool running = pthread_create(&thread, nullptr, poll, nullptr) == 0;
    if (running) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    store(g_state.started, running);
    return running;
}

bool hasPoller() {
    return load(g_state.started);
}

bool pollerHasRoom() {
    return hasPoller() && load(g_state.openSpans) < kMostOpenSpans;
}

void handOver(Span* span) {
    __atomic_add_fetch(&g_state.openSpans, 1, __ATOMIC_RELAXED);
    span->next = __atomic_load_n(&g_state.handedOver, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&g_state.handedOver, &span->next, span, true,
                                        __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
        continue;
    }
}

void pollNow() {
    if (!hasPoller() || load(g_state.openSpans) == 0) return;
    KeepErrno keep;
    const uint32_t request = __atomic_add_fetch(&g_state.requests, 1, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, &g_state.requests, FUTEX_WAKE_PRIVATE, 1);
    for (long waitedNs = 0; waitedNs < kLongestWaitNs; waitedNs += 1000 * kLookAgainUs) {
        if (static_cast<int32_t>(load(g_state.served) - request) >= 0) return;
        const int64_t askingSinceNs = load(g_state.askingSinceNs);
        if (askingSinceNs && pytracer_now_ns() - askingSinceNs > kLongestWaitNs) return;
        usleep(kLookAgainUs);
    }
}

}  // namespace pytracer

#include "device/timing.h"

#include <signal.h>
#include <strings.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <new>

#include "intercept/lock.h"
#include "recorder/recorder.h"
#include "recorder/session.h"
#include "recorder/settings.h"

namespace pytracer {

struct TimedCall {
    uint64_t id;  // 0 once nothing more is to be said of it
    const Communicator* communicator;
};

// Two marks around the calls that one launch puts on one stream. The calls follow in memory.
struct Span {
    DeviceContext* context;
    void* stream;
    int64_t unreachedNs;  // the last time at which its next mark is known not to have been reached
    StreamMark marks[2] = {};
    uint32_t queued = 0;
    uint32_t reached = 0;
    uint32_t callCount = 0;
    int64_t beganNs = 0;
    int64_t beganOnDeviceNs = 0;
    Span* next = nullptr;

    TimedCall* begin() { return reinterpret_cast<TimedCall*>(this + 1); }
    TimedCall* end() { return begin() + callCount; }
};

namespace {

constexpr uint32_t kMostOpenSpans = 8192;
constexpr useconds_t kBusyPollUs = 2000, kIdlePollUs = 20000;
constexpr int kBusyPolls = 500;
constexpr int kMostWaitsForPoller = 25;
constexpr long kLongestLockWaitNs = 200000000;
constexpr size_t kMostStreams = 32;

struct State {
    Span* handedOver;  // newest first; the calling threads push, the reader takes all
    Span* open;        // oldest first; under g_reading
    uint32_t openCount;
    uint32_t polls;
    bool pollerStarted;
    bool givenUp;
    bool exiting;  // under g_reading
};

pthread_mutex_t g_reading = PTHREAD_MUTEX_INITIALIZER;
State g_state;

void forgetSpans() {
    g_reading = PTHREAD_MUTEX_INITIALIZER;
    g_state = {};
}

// Off by default: it has not passed tools/gpu-check, nor run on an Ascend device.
bool isWanted() {
    const char* setting = environmentValue("PYTRACER_DEVICE_TIMING");
    for (const char* off : {"0", "off", "no", "false"}) {
        if (!setting || strcasecmp(setting, off) == 0) return false;
    }
    return true;
}

void takeHandedOver() {
    Span** tail = &g_state.open;
    while (*tail) tail = &(*tail)->next;
    Span* newer = __atomic_exchange_n(&g_state.handedOver, nullptr, __ATOMIC_ACQUIRE);
    while (Span* span = newer) {
        newer = span->next;
        span->next = *tail;
        *tail = span;
    }
}

// The mark was reached between two looks. Each such window narrows the offset between the clocks,
// so no synchronisation is needed to learn it.
void noteReached(Span& span, int64_t deviceNs) {
    const int64_t now = pytracer_now_ns();
    int64_t hostNs;
    if (span.reached++ == 0) {
        int64_t& offset = span.context->clockOffsetNs;
        offset = std::min(std::max(offset, span.unreachedNs - deviceNs), now - deviceNs);
        hostNs = span.beganNs = deviceNs + offset;
        span.beganOnDeviceNs = deviceNs;
    } else {
        hostNs = span.beganNs + std::max<int64_t>(0, deviceNs - span.beganOnDeviceNs);
    }
    for (const TimedCall& call : span) {
        pytracer_mark_at(call.id, span.reached == 1 ? Mark::DeviceBegan : Mark::DeviceEnded,
                         hostNs);
    }
}

void markUntimed(Span& span) {
    for (const TimedCall& call : span) pytracer_mark(call.id, Mark::ClearFlags, kDeviceTimed);
}

// True when nothing more will be learnt of it.
bool advance(Span& span) {
    const Driver& driver = *span.context->driver;
    while (span.reached < span.queued) {
        int64_t deviceNs = 0;
        const Progress progress =
            driver.read(*span.context, span.marks[span.reached], span.marks[0], deviceNs);
        if (progress == Progress::Pending) return false;
        if (progress == Progress::Lost) {
            markUntimed(span);
            return true;
        }
        noteReached(span, deviceNs);
    }
    for (uint32_t i = 0; i < span.queued; ++i) driver.release(*span.context, span.marks[i]);
    return true;
}

void discard(Span* span) {
    free(span);
    __atomic_sub_fetch(&g_state.openCount, 1, __ATOMIC_RELAXED);
}

// A stream runs in order, so a driver need not be asked about what lies behind an unfinished span.
class HeldStreams {
  public:
    bool holds(const Span& span) const {
        return std::find(d_streams, d_streams + d_count, span.stream) != d_streams + d_count;
    }

    void add(const Span& span) {
        if (span.context->driver->readsWithoutCalls || !span.stream) return;
        if (d_count < kMostStreams && !holds(span)) d_streams[d_count++] = span.stream;
    }

  private:
    void* d_streams[kMostStreams];
    size_t d_count = 0;
};

// Only the poller calls a driver: a sick one may never return.
void readSpans(bool mayCallDriver) {
    takeHandedOver();
    const int64_t now = pytracer_now_ns();
    HeldStreams held;
    for (Span** link = &g_state.open; Span* span = *link;) {
        if (!mayCallDriver && !span->context->driver->readsWithoutCalls) {
            link = &span->next;
        } else if (!held.holds(*span) && advance(*span)) {
            *link = span->next;
            discard(span);
        } else {
            held.add(*span);
            span->unreachedNs = now;
            link = &span->next;
        }
    }
}

// For the job's own threads. The poller may be stuck in a sick driver, holding the lock.
template <typename Action>
void withSpans(Action action) {
    if (!__atomic_load_n(&g_state.pollerStarted, __ATOMIC_RELAXED)) return;
    KeepErrno keep;
    const int64_t deadlineNs = pytracer_now_ns() + kLongestLockWaitNs;
    const timespec deadline{deadlineNs / 1000000000, deadlineNs % 1000000000};
    if (pthread_mutex_timedlock(&g_reading, &deadline) != 0) return;
    action();
    pthread_mutex_unlock(&g_reading);
}

void* poll(void*) {
    prctl(PR_SET_NAME, "pytracer");
    for (int quietPolls = 0;;) {
        usleep(quietPolls < kBusyPolls ? kBusyPollUs : kIdlePollUs);
        const bool busy = __atomic_load_n(&g_state.openCount, __ATOMIC_RELAXED) > 0;
        quietPolls = busy ? 0 : std::min(quietPolls + 1, kBusyPolls);
        Lock lock(g_reading);
        if (g_state.exiting) return nullptr;
        readSpans(true);
        __atomic_add_fetch(&g_state.polls, 1, __ATOMIC_RELAXED);
    }
}

// Runs before the recorder's exit handler, which was installed earlier.
void readAtExit() {
    withSpans([] {
        g_state.exiting = true;
        readSpans(false);
    });
}

void startPoller() {
    if (__atomic_exchange_n(&g_state.pollerStarted, true, __ATOMIC_RELAXED)) return;
    forgetAtFork<forgetSpans>();
    atexit(readAtExit);
    sigset_t all, before;  // the job's signals must reach the job's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (succeeded(pthread_create(&thread, nullptr, poll, nullptr), "pthread_create")) {
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void awaitPoller() {
    KeepErrno keep;
    const uint32_t before = __atomic_load_n(&g_state.polls, __ATOMIC_RELAXED);
    for (int waited = 0; waited < kMostWaitsForPoller; ++waited) {
        if (__atomic_load_n(&g_state.openCount, __ATOMIC_RELAXED) == 0) return;
        if (__atomic_load_n(&g_state.polls, __ATOMIC_RELAXED) - before >= 2) return;
        usleep(kBusyPollUs);
    }
}

void abandonSpansOf(const Communicator& communicator) {
    takeHandedOver();
    for (Span** link = &g_state.open; Span* span = *link;) {
        const bool isOwn = span->callCount ? span->begin()->communicator == &communicator
                                           : span->context == communicator.context;
        if (!isOwn) {
            link = &span->next;
            continue;
        }
        markUntimed(*span);
        *link = span->next;
        discard(span);
    }
}

bool queueMark(Span& span) {
    if (__atomic_load_n(&g_state.givenUp, __ATOMIC_RELAXED)) return false;
    if (!span.context->driver->mark(*span.context, span.stream, span.marks[span.queued])) {
        return false;
    }
    ++span.queued;
    return true;
}

}  // namespace

DeviceContext* prepareTiming(const Driver& driver, int32_t device) {
    const bool loaded = driver.load();
    if (!isWanted() || __atomic_load_n(&g_state.givenUp, __ATOMIC_RELAXED)) return nullptr;
    if (!loaded) giveUpTiming("the device's driver is not loaded");
    DeviceContext* context = loaded ? driver.prepare(device) : nullptr;
    if (context) startPoller();
    return context;
}

void giveUpTiming(const char* why, int code) {
    if (!isWanted() || __atomic_exchange_n(&g_state.givenUp, true, __ATOMIC_RELAXED)) return;
    StackText<256> text;
    text.add("device timing is off from here on: ").add(why);
    if (code != 0) text.add(" failed with error ").number(code);
    pytracer_warn(text.str());
}

Span* openSpan(DeviceContext& context, void* stream, uint32_t mostCalls) {
    if (__atomic_load_n(&g_state.openCount, __ATOMIC_RELAXED) >= kMostOpenSpans) return nullptr;
    KeepErrno keep;
    void* memory = malloc(sizeof(Span) + mostCalls * sizeof(TimedCall));
    if (!memory) return nullptr;
    __atomic_add_fetch(&g_state.openCount, 1, __ATOMIC_RELAXED);
    Span* span = new (memory) Span{&context, stream, pytracer_now_ns()};
    if (queueMark(*span)) return span;
    discard(span);
    return nullptr;
}

void addToSpan(Span& span, uint64_t call, const Communicator& communicator) {
    span.begin()[span.callCount++] = {call, &communicator};
}

void closeSpan(Span* span, bool launched) {
    KeepErrno keep;
    if (!launched || !queueMark(*span)) span->callCount = 0;
    for (const TimedCall& call : *span) pytracer_mark(call.id, Mark::Flags, kDeviceTimed);
    span->next = __atomic_load_n(&g_state.handedOver, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&g_state.handedOver, &span->next, span, true,
                                        __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
        continue;
    }
}

void awaitLaunch(Communicator& communicator, Span* span) {
    __atomic_store_n(&communicator.launchingThread, threadId(), __ATOMIC_RELAXED);
    Span* earlier = __atomic_exchange_n(&communicator.awaitingLaunch, span, __ATOMIC_ACQ_REL);
    if (earlier) closeSpan(earlier, false);
}

void noteLaunched(Communicator& communicator, bool launched) {
    if (!__atomic_load_n(&communicator.awaitingLaunch, __ATOMIC_RELAXED)) return;
    // A watchdog polls too, and cannot know what the stream is being used for by now.
    if (launched &&
        __atomic_load_n(&communicator.launchingThread, __ATOMIC_RELAXED) != threadId()) {
        return;
    }
    Span* span = __atomic_exchange_n(&communicator.awaitingLaunch, nullptr, __ATOMIC_ACQ_REL);
    if (!span) return;
    closeSpan(span, launched && span->context->driver->capture(span->stream) == Capture::None);
}

void collectLastDeviceTimes(const Communicator& communicator) {
    if (!communicator.context) return;
    if (communicator.context->driver->readsWithoutCalls) {
        return withSpans([] { readSpans(false); });
    }
    awaitPoller();
    withSpans([&] { abandonSpansOf(communicator); });
}

void failUnfinished(const Communicator& communicator) {
    withSpans([&] {
        readSpans(false);
        for (Span* span = g_state.open; span; span = span->next) {
            for (TimedCall& call : *span) {
                if (call.communicator != &communicator) continue;
                pytracer_fail(call.id, -1, kAbortedText);
                call.id = 0;
            }
        }
    });
}

}  // namespace pytracer

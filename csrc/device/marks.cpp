#include "device/marks.h"

#include <strings.h>

#include <cstdlib>
#include <initializer_list>
#include <new>

#include "device/poller.h"
#include "recorder/recorder.h"
#include "recorder/session.h"
#include "recorder/settings.h"

namespace pytracer {
namespace {

enum class Wish { Off, Progress, Durations };

bool g_givenUp;

Wish wish() {
    const char* setting = environmentValue("PYTRACER_DEVICE_TIMING");
    if (!setting) return Wish::Progress;
    for (const char* off : {"0", "off", "no", "false"}) {
        if (strcasecmp(setting, off) == 0) return Wish::Off;
    }
    return Wish::Durations;
}

bool isGivenUp() {
    return __atomic_load_n(&g_givenUp, __ATOMIC_RELAXED);
}

// False if that has been said already.
bool warnOnce(const char* why) {
    if (__atomic_exchange_n(&g_givenUp, true, __ATOMIC_RELAXED)) return false;
    StackText<256> text;
    text.add(wish() == Wish::Durations ? "device timing is" : "device marks are");
    pytracer_warn(text.add(" off from here on: ").add(why).str());
    return true;
}

bool queueMark(Span& span) {
    if (isGivenUp() || !span.context->mark(span.stream, span.marks[span.queued])) return false;
    ++span.queued;
    return true;
}

}  // namespace

DeviceContext* prepareMarks(const Driver& driver, int32_t device) {
    const bool loaded = driver.load();
    const Wish wished = wish();
    if (wished == Wish::Off || isGivenUp()) return nullptr;
    DeviceContext* context = loaded ? driver.prepare(device, wished == Wish::Durations) : nullptr;
    if (context && startPoller(context->timed)) return context;
    // Nobody asked for the default, and a report says when it lacks the marks.
    if (wished == Wish::Durations) warnOnce("the device's driver is not loaded, or is too old");
    return nullptr;
}

// An error that has ruined the context fails every call, so ours may be the first to show it.
void giveUpMarks(const char* function, int code) {
    StackText<128> why, json;
    why.add(function).add(" failed with error ").number(code);
    if (wish() == Wish::Off || !warnOnce(why.str())) return;
    json.add("{\"function\":").quoted(function).add(",\"code\":").number(code);
    pytracer_event("driver_error", json.put('}').str());
}

Span* openSpan(DeviceContext& context, void* stream, uint32_t mostCalls) {
    if (!pollerHasRoom()) return nullptr;
    KeepErrno keep;
    void* memory = malloc(sizeof(Span) + mostCalls * sizeof(MarkedCall));
    if (!memory) return nullptr;
    const int64_t now = context.timed ? pytracer_now_ns() : 0;
    Span* span = new (memory) Span{&context, stream, threadId(), now};
    if (queueMark(*span)) return span;
    free(span);
    return nullptr;
}

void addToSpan(Span& span, uint64_t call, const Communicator& communicator) {
    span.begin()[span.callCount++] = {call, &communicator};
}

void closeSpan(Span* span, bool launched) {
    KeepErrno keep;
    if (!launched || !queueMark(*span)) span->callCount = 0;
    for (const MarkedCall& call : *span) pytracer_mark(call.id, Mark::Flags, span->flag());
    handOver(span);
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
    const Driver& driver = *communicator.library->driver;
    closeSpan(span, launched && driver.capture(span->stream) == Capture::None);
}

void beginMarks(Communicator& communicator, DeviceContext* context) {
    communicator.context = context;
    if (context) __atomic_add_fetch(&context->communicators, 1, __ATOMIC_RELEASE);
}

void failUnfinished(Communicator& communicator) {
    __atomic_store_n(&communicator.abortNs, pytracer_now_ns(), __ATOMIC_RELAXED);
    pollNow();
    __atomic_store_n(&communicator.marksEnded, true, __ATOMIC_RELEASE);
}

void endMarks(Communicator& communicator, bool aborted) {
    DeviceContext* context = communicator.context;
    if (!context) return;
    if (!aborted) pollNow();
    const bool wasLast = __atomic_sub_fetch(&context->communicators, 1, __ATOMIC_ACQ_REL) == 0;
    if (!wasLast || aborted) return;  // the device of an aborted one may be sick
    KeepErrno keep;
    context->destroySpareMarks();
}

}  // namespace pytracer

// Whether nothing shows what the device has finished, although marks are not switched off.
PYTRACER_API bool pytracer_lacks_marks() {
    using namespace pytracer;
    return wish() != Wish::Off && !hasPoller();
}

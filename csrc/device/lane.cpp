#include "device/lane.h"

#include <algorithm>
#include <cstdlib>

#include "device/marks.h"
#include "recorder/recorder.h"

namespace pytracer {
namespace {

void makeUnknown(const Span& span, MarkedCall& call) {
    pytracer_mark(call.id, Mark::ClearFlags, span.flag());
    call.id = 0;
}

// An answer that came after an abort says nothing of the call.
void record(Span& span, Mark mark, int64_t timeNs) {
    for (MarkedCall& call : span) {
        if (__atomic_load_n(&call.communicator->marksEnded, __ATOMIC_ACQUIRE)) {
            makeUnknown(span, call);
        }
        pytracer_mark_at(call.id, mark, timeNs);
    }
}

// The mark was reached between two looks. Each such window narrows the offset between the clocks,
// so no synchronisation is needed to learn it.
void recordTime(Span& span, int64_t deviceNs) {
    if (span.reached++ == 0) {
        int64_t& offset = span.context->clockOffsetNs;
        offset = std::max(offset, span.unreachedNs - deviceNs);
        offset = std::min(offset, pytracer_now_ns() - deviceNs);
        span.beganNs = deviceNs + offset;
        span.beganOnDeviceNs = deviceNs;
        return record(span, Mark::DeviceBegan, span.beganNs);
    }
    const int64_t lasted = std::max<int64_t>(0, deviceNs - span.beganOnDeviceNs);
    record(span, Mark::DeviceEnded, span.beganNs + lasted);
}

Progress progressOf(const Span& span, uint32_t mark, int64_t& deviceNs) {
    return span.context->read(span.marks[mark], span.marks[0], deviceNs);
}

void release(const Span& span) {
    for (uint32_t i = 0; i < span.queued; ++i) span.context->release(span.marks[i]);
}

}  // namespace

// A span without a second mark has no known place among the others.
bool Lane::append(Span* span) {
    const Span& last = *d_newest;
    if (span->context != last.context || span->stream != last.stream ||
        span->thread != last.thread || span->queued < 2 || last.queued < 2) {
        return false;
    }
    span->next = nullptr;
    d_newest = d_newest->next = span;
    ++d_size;
    return true;
}

void Lane::read() {
    const DeviceContext& device = context();
    const bool mayBeGone = !__atomic_load_n(&device.communicators, __ATOMIC_ACQUIRE);
    const bool canAsk = device.readsWithoutCalls || !mayBeGone;
    if (canAsk && (device.timed ? readEach() : bisect())) return;
    while (d_size) {
        for (MarkedCall& call : *d_oldest) makeUnknown(*d_oldest, call);
        dropOldest();
    }
}

// Each timed mark has its own answer. False if the driver fails.
bool Lane::readEach() {
    const int64_t askedNs = pytracer_now_ns();
    for (; d_size; dropOldest()) {
        for (Span& span = *d_oldest; span.reached < span.queued;) {
            int64_t deviceNs = 0;
            const Progress progress = progressOf(span, span.reached, deviceNs);
            if (progress == Progress::Lost) return false;
            if (progress == Progress::Pending) {
                for (Span* held = &span; held; held = held->next) held->unreachedNs = askedNs;
                return true;
            }
            recordTime(span, deviceNs);
        }
        release(*d_oldest);
    }
    return true;
}

// The newest end usually answers for all. False if the driver fails.
bool Lane::bisect() {
    int64_t unused;
    for (uint32_t doubtful = d_size, count = d_size; doubtful > 0; count = (doubtful + 1) / 2) {
        Span* asked = count == d_size ? d_newest : d_oldest;
        for (uint32_t i = 1; i < count && asked != d_newest; ++i) asked = asked->next;
        const Progress progress = progressOf(*asked, asked->queued - 1, unused);
        if (progress == Progress::Lost) return false;
        doubtful = progress == Progress::Pending ? count - 1 : doubtful - count;
        const int64_t now = pytracer_now_ns();
        for (; progress == Progress::Reached && count > 0; --count, dropOldest()) {
            record(*d_oldest, Mark::DeviceEnded, now);
            release(*d_oldest);
        }
    }
    if (d_size == 0 || d_oldest->reached) return true;
    const Progress progress = progressOf(*d_oldest, 0, unused);
    if (progress == Progress::Reached) {
        d_oldest->reached = 1;
        record(*d_oldest, Mark::DeviceBegan, pytracer_now_ns());
    }
    return progress != Progress::Lost;
}

void Lane::failAborted(int64_t readNs) {
    for (Span* span = d_oldest; span; span = span->next) {
        for (MarkedCall& call : *span) {
            const int64_t abortNs = __atomic_load_n(&call.communicator->abortNs, __ATOMIC_RELAXED);
            if (abortNs == 0 || abortNs > readNs) continue;
            pytracer_fail(call.id, -1, kAbortedText);
            call.id = 0;
        }
    }
}

void Lane::dropOldest() {
    Span* span = d_oldest;
    d_oldest = span->next;
    --d_size;
    free(span);
}

}  // namespace pytracer

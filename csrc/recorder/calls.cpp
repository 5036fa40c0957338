// The hot path: no allocation, no lock and no system call, except at a new call site.
#include "recorder/collector_link.h"
#include "recorder/listener.h"
#include "recorder/positions.h"
#include "recorder/recorder.h"
#include "recorder/session.h"
#include "recorder/sites.h"
#include "recorder/text.h"

namespace pytracer {
namespace {

// A job that fails in a loop must not fill shared memory with the same text.
constexpr uint32_t kMostErrorTexts = 1000;
constexpr size_t kLongestErrorText = 1000;
constexpr uint32_t kMostSplits = kSplitsPerRecord * 2048;  // a quarter of the smallest ring
// Since the last call or step, so that a long evaluation cannot push the calls out of a trace.
constexpr uint32_t kMostLandmarks = 256;

uint32_t g_errorTexts;
uint32_t g_landmarks;
uint64_t g_lastRoutineCall;

// As whole words: reading a word back from narrower stores stalls the processor.
[[gnu::always_inline]] inline void writeMark(RingWriter& ring, uint64_t ticket,
                                             const MarkRecord& mark) {
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && offsetof(MarkRecord, mark) == 1);
    const uint64_t head = static_cast<uint8_t>(mark.kind) | static_cast<uint8_t>(mark.mark) << 8;
    ring.write(ticket, {{head, static_cast<uint64_t>(mark.timeNs), mark.call,
                         static_cast<uint64_t>(mark.value), static_cast<uint64_t>(mark.extra)}});
}

[[gnu::always_inline]] inline void appendMark(uint64_t call, Mark mark, int64_t timeNs,
                                              int64_t value, int64_t extra = 0) {
    Session* current = currentSession();
    if (!current || call == 0) return;
    writeMark(current->ring, current->ring.reserve(1),
              {RecordKind::Mark, mark, timeNs, call, value, extra});
}

void writeSplits(RingWriter& ring, uint64_t ticket, const int64_t* counts, uint32_t total) {
    for (uint32_t done = 0; done < total;) {
        Payload payload{};
        payload.splits.kind = RecordKind::Splits;
        payload.splits.remaining = total - done;
        for (size_t i = 0; i < kSplitsPerRecord && done < total; ++i) {
            payload.splits.counts[i] = counts[done++];
        }
        ring.write(ticket++, payload);
    }
}

uint32_t advance(uint32_t* counter) {
    return counter ? __atomic_add_fetch(counter, 1, __ATOMIC_RELAXED) : 0;
}

}  // namespace
}  // namespace pytracer

using namespace pytracer;

uint64_t pytracer_begin(const Call* call) {
    Session* current = session();
    if (!current) return 0;
    const ThreadState state = t_state;
    const bool inLibrary = call->layer == Layer::Nccl || call->layer == Layer::Hccl;
    const uint64_t parent = inLibrary ? state.enclosingCall : 0;
    const int32_t label = parent ? 0 : state.label;
    const uint32_t splitCount = call->splitCount <= kMostSplits ? call->splitCount : 0;
    const bool splitsDropped = splitCount != call->splitCount;

    Payload payload{};
    CallRecord& record = payload.call;
    record.kind = RecordKind::Call;
    record.layer = call->layer;
    record.op = call->op;
    record.dtype = call->dtype;
    record.reduceOp = call->reduceOp;
    record.hasSplits = splitCount > 0;
    record.flags = call->flags;
    record.timeNs = nowNs();
    record.group = call->group;
    record.seq = advance(positionCounter(call->op, call->group, call->peer, call->tag));
    // Counts without their splits would be read as an even exchange.
    record.countIn = splitsDropped ? kUnknownCount : call->countIn;
    record.countOut = splitsDropped ? kUnknownCount : call->countOut;
    record.site = parent ? 0 : currentSite(call->flags & kInBackward, call->layer == Layer::Torch);
    record.thread = threadId(state);
    record.peer = call->peer;
    record.tag = call->tag;

    // The call's own slot is sealed last, so the collector never sees it without its details.
    RingWriter& ring = current->ring;
    const uint32_t splitRecords = (splitCount + kSplitsPerRecord - 1) / kSplitsPerRecord;
    const bool linked = parent != 0 || label != 0;
    const uint64_t id = ring.reserve(1 + splitRecords + linked);
    writeSplits(ring, id + 1, call->splits, splitCount);
    if (linked) {
        const int64_t value = parent ? static_cast<int64_t>(parent) : label;
        writeMark(ring, id + 1 + splitRecords,
                  {RecordKind::Mark, parent ? Mark::Parent : Mark::Label, 0, id, value, 0});
    }
    ring.write(id, payload);
    if (call->layer == Layer::Torch) {
        __atomic_store_n(&g_landmarks, 0, __ATOMIC_RELAXED);
        __atomic_store_n(&g_lastRoutineCall, record.seq > 1 ? id : 0, __ATOMIC_RELAXED);
        if (auto listener = __atomic_load_n(&g_torchCallListener, __ATOMIC_ACQUIRE))
            listener(id, *call);
    }
    checkCollector(*current, record.timeNs);
    return id;
}

void pytracer_mark(uint64_t call, Mark mark, int64_t value) {
    appendMark(call, mark, nowNs(), value);
}

void pytracer_mark_at(uint64_t call, Mark mark, int64_t timeNs) {
    appendMark(call, mark, timeNs, 0);
}

void pytracer_fail(uint64_t call, int32_t code, const char* text) {
    if (call == 0 || !currentSession()) return;
    if (text && advance(&g_errorTexts) <= kMostErrorTexts) {
        StackText<6 * kLongestErrorText + 64> json;
        json.add("{\"call\":").number(call).add(",\"text\":").quoted(text, kLongestErrorText);
        pytracer_event("error", json.put('}').str());
    }
    appendMark(call, Mark::Failed, nowNs(), code ? code : -1);
}

void pytracer_reject(uint64_t id, const Call* call) {
    if (id == 0) return;
    if (uint32_t* counter = positionCounter(call->op, call->group, call->peer, call->tag)) {
        __atomic_sub_fetch(counter, 1, __ATOMIC_RELAXED);
    }
    appendMark(id, Mark::Flags, 0, kRejected);
}

void pytracer_resolve_source(uint64_t call, int32_t group, int32_t peer, int32_t tag) {
    appendMark(call, Mark::Source, 0, peer, advance(positionCounter(Op::Recv, group, peer, tag)));
}

// Marks the end of a training step, in a process that already records. Returns its id, or 0.
PYTRACER_API uint64_t pytracer_step() {
    if (!currentSession()) return 0;
    __atomic_store_n(&g_landmarks, 0, __ATOMIC_RELAXED);
    Call step;
    step.layer = Layer::Host;
    step.op = Op::Step;
    const int32_t label = pytracer_set_label(0);
    const uint64_t id = pytracer_begin(&step);
    pytracer_set_label(label);
    pytracer_mark(id, Mark::Done, 0);
    return id;
}

void pytracer_landmark(Landmark landmark) {
    if (currentSession()) recordLandmark(landmark, currentSite(false, false));
}

void pytracer::recordLandmark(Landmark landmark, int32_t site) {
    Session* current = currentSession();
    if (!current || advance(&g_landmarks) > kMostLandmarks) return;
    Payload payload{};
    CallRecord& record = payload.call;
    record.kind = RecordKind::Call;
    record.layer = Layer::Host;
    record.op = Op::Landmark;
    record.timeNs = nowNs();
    record.group = kNoGroup;
    record.countIn = record.countOut = kUnknownCount;
    record.site = site;
    record.thread = threadId();
    record.peer = kNoPeer;
    record.tag = static_cast<int32_t>(landmark);
    current->ring.write(current->ring.reserve(1), payload);
}

// The id of the latest torch-level call, or 0 if that was the first of its group.
PYTRACER_API uint64_t pytracer_last_routine_call() {
    return __atomic_load_n(&g_lastRoutineCall, __ATOMIC_RELAXED);
}

uint64_t pytracer_enter_op(const Call* call) {
    return t_state.enclosingCall ? 0 : t_state.enclosingCall = pytracer_begin(call);
}

void pytracer_leave_op() {
    pytracer_mark(t_state.enclosingCall, Mark::Returned, 0);
    t_state.enclosingCall = 0;
}

void pytracer_watch_wait(uint64_t call) {
    appendMark(call, Mark::Flags, 0, kWatched);
    pytracer_mark(call, Mark::WaitBegan, 0);
}

void pytracer_end_wait(uint64_t call, bool finished) {
    pytracer_mark(call, Mark::WaitEnded, finished);
}

uint64_t* pytracer_enclosing_call() {
    return &t_state.enclosingCall;
}

int32_t pytracer_set_label(int32_t label) {
    const int32_t previous = t_state.label;
    t_state.label = label;
    return previous;
}

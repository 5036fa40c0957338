#include "intercept/operation.h"

#include <cstdlib>

#include "device/marks.h"
#include "intercept/graphs.h"
#include "intercept/life_cycle.h"
#include "intercept/torch_calls.h"
#include "recorder/text.h"

namespace pytracer {

struct Deferred {
    SetUp* setUp;  // or else a call
    uint64_t id;
    Communicator* communicator;
    void* stream;
    Span* span;  // on the first call of each stream
    int32_t peer;
    Op op;
    bool holdsPosition;
    bool markable;
};

namespace {

struct OpenGroup {
    uint32_t depth, count, capacity;
    Deferred* calls;
};

thread_local OpenGroup t_group;

bool defer(const Deferred& call) {
    OpenGroup& group = t_group;
    if (group.depth == 0) return false;
    if (group.count == group.capacity) {
        KeepErrno keep;
        const uint32_t capacity = group.capacity ? 2 * group.capacity : 8;
        void* grown = realloc(group.calls, capacity * sizeof(Deferred));
        if (!grown) return false;
        group.calls = static_cast<Deferred*>(grown);
        group.capacity = capacity;
    }
    group.calls[group.count++] = call;
    return true;
}

void giveBackPosition(const Deferred& deferred) {
    Call call;
    call.op = deferred.op;
    call.group = deferred.communicator ? deferred.communicator->group : kNoGroup;
    call.peer = deferred.peer;
    if (deferred.holdsPosition) pytracer_reject(deferred.id, &call);
}

void settle(const Library& library, const Deferred& call, int result) {
    const bool failed = library.isFailure(result);
    if (call.span && result != 0 && !failed) {
        awaitLaunch(*call.communicator, call.span);
    } else if (call.span) {
        closeSpan(call.span, !failed);
    }
    if (failed) {
        pytracer_fail(call.id, result, library.errorText(result));
        if (library.isRejection(result)) giveBackPosition(call);
    }
    pytracer_mark(call.id, Mark::Returned, 0);
}

bool onSameStream(const Deferred& a, const Deferred& b) {
    return a.markable && b.markable && a.stream == b.stream &&
           a.communicator->context == b.communicator->context;
}

}  // namespace

Operation::Operation(const Library& library, Real real, void* handle, void* stream)
    : d_library(library),
      d_communicator(communicatorFor(library, real, handle)),
      d_stream(stream) {}

void Operation::begin(const Shape& shape) {
    const auto share = static_cast<int64_t>(shape.count);
    const auto whole = size() ? static_cast<int64_t>(shape.count * size()) : kUnknownCount;
    const int64_t atRoot = shape.peer == index() ? whole : 0;
    Call call;
    call.op = shape.op;
    call.dtype = shape.dtype;
    call.reduceOp = shape.reduceOp;
    call.peer = shape.peer;
    call.countIn = call.countOut = share;
    if (shape.op == Op::AllGather || shape.op == Op::AllToAll) call.countOut = whole;
    if (shape.op == Op::ReduceScatter || shape.op == Op::AllToAll) call.countIn = whole;
    if (shape.op == Op::Gather) call.countOut = atRoot;
    if (shape.op == Op::Scatter) call.countIn = atRoot;
    // A collective of nothing is dropped locally, so a rank may skip it.
    begin(call, share != 0 || shape.op == Op::Send || shape.op == Op::Recv);
}

void Operation::begin(const Call& call, bool holdsPosition) {
    const bool grouped = t_group.depth > 0;
    // The library never looks at the stream of a call that it drops, so that may be invalid.
    const bool usesStream = d_communicator && holdsPosition;
    const Capture capture = usesStream ? d_library.driver->capture(d_stream) : Capture::Unknown;
    d_call = call;
    d_call.layer = d_library.layer;
    d_call.group = d_communicator ? d_communicator->group : kNoGroup;
    d_call.flags = (grouped ? kCoalesced : 0) | (capture == Capture::Active ? kCaptured : 0);
    const bool mayBeQueued = d_communicator && !d_standsAlone;
    const uint64_t cause = mayBeQueued ? claimQueuedTorchCall(*d_communicator, d_call) : 0;
    if (cause) *pytracer_enclosing_call() = cause;
    d_id = pytracer_begin(&d_call);
    if (cause) *pytracer_enclosing_call() = 0;

    if (capture == Capture::Active && call.op < Op::Send) noteCaptured(*d_communicator);
    d_holdsPosition = holdsPosition;
    if (!holdsPosition) pytracer_reject(d_id, &d_call);
    d_markable = d_id && capture == Capture::None && d_communicator->context;
    if (!d_markable) return;
    noteLaunched(*d_communicator, false);
    if (grouped) return;
    d_span = openSpan(*d_communicator->context, d_stream, 1);
    if (d_span) addToSpan(*d_span, d_id, *d_communicator);
}

int Operation::end(int result) {
    const Deferred call{nullptr,     d_id,      d_communicator,  d_stream,  d_span,
                        d_call.peer, d_call.op, d_holdsPosition, d_markable};
    if (d_library.isFailure(result) || !defer(call)) settle(d_library, call, result);
    return result;
}

void openGroup() {
    ++t_group.depth;
}

bool deferToGroupEnd(SetUp* setUp) {
    Deferred deferred{};
    deferred.setUp = setUp;
    return defer(deferred);
}

GroupEnd::GroupEnd(const Library& library, bool launches)
    : d_library(library), d_launches(launches) {
    OpenGroup& group = t_group;
    if (group.depth == 0 || --group.depth > 0) return;
    d_calls = group.calls;
    d_count = group.count;
    group = {};
    if (launches) markStreams();
}

// The calls on one stream run as one, so they share one pair of marks.
void GroupEnd::markStreams() {
    for (uint32_t i = 0; i < d_count; ++i) {
        const Deferred first = d_calls[i];
        if (!first.markable || d_library.driver->capture(first.stream) != Capture::None) continue;
        Span* span = openSpan(*first.communicator->context, first.stream, d_count - i);
        d_calls[i].span = span;
        for (Deferred* call = d_calls + i; call < d_calls + d_count; ++call) {
            if (!onSameStream(first, *call)) continue;
            call->markable = false;
            if (span) addToSpan(*span, call->id, *call->communicator);
        }
    }
}

int GroupEnd::end(int result) {
    KeepErrno keep;
    for (Deferred* call = d_calls; call < d_calls + d_count; ++call) {
        if (call->setUp) {
            settleSetUp(call->setUp, result);
            continue;
        }
        if (!d_launches) {
            giveBackPosition(*call);
            call->holdsPosition = false;
        }
        settle(d_library, *call, result);
    }
    free(d_calls);
    return result;
}

}  // namespace pytracer

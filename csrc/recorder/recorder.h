// What the hooks, the shims and the Python layer call. No function here throws, blocks on another
// thread for long, needs the GIL or changes errno. All do nothing when tracing is off or broken.
#pragma once

#include "recorder/record.h"

#define PYTRACER_API extern "C" __attribute__((visibility("default")))

namespace pytracer {

struct Call {
    Layer layer = Layer::Torch;
    Op op = Op::Unknown;
    Dtype dtype = Dtype::Unknown;
    ReduceOp reduceOp = ReduceOp::None;
    uint16_t flags = 0;
    int32_t group = kNoGroup;
    int32_t peer = kNoPeer;  // root or peer, as a rank within the group
    int32_t tag = 0;
    int64_t countIn = kUnknownCount;   // elements given, in all
    int64_t countOut = kUnknownCount;  // elements received, in all
    // Uneven all_to_all: the count sent to each member, then the count received from each.
    // Uneven all_gather and reduce_scatter: each member's count.
    const int64_t* splits = nullptr;
    uint32_t splitCount = 0;
};

}  // namespace pytracer

// Whether this process is to be traced. Creates nothing.
PYTRACER_API bool pytracer_enabled();

// Records a call that is about to be made, with its position, thread, call site and label, and
// returns its id, or 0. The first record of a process creates its ring and finds it a collector.
// A library-level call gets the thread's enclosing call as its parent.
PYTRACER_API uint64_t pytracer_begin(const pytracer::Call* call);

PYTRACER_API void pytracer_mark(uint64_t call, pytracer::Mark mark, int64_t value);
PYTRACER_API void pytracer_mark_at(uint64_t call, pytracer::Mark mark, int64_t timeNs);

// Marks a call as failed. `text` may be null.
PYTRACER_API void pytracer_fail(uint64_t call, int32_t code, const char* text);

// Gives back the position of a call that no peer can have seen.
PYTRACER_API void pytracer_reject(uint64_t id, const pytracer::Call* call);

PYTRACER_API void pytracer_resolve_source(uint64_t call, int32_t group, int32_t peer, int32_t tag);

// A new id for a group or communicator, to be described by a "group" event before its first call.
PYTRACER_API int32_t pytracer_new_group();

// Appends a rare event to the process's journal, which no overrun can lose. `json` is an object
// on one line. Costs a few system calls.
PYTRACER_API void pytracer_event(const char* name, const char* json);

// Where this thread keeps the torch-level call that it is inside, or 0.
PYTRACER_API uint64_t* pytracer_enclosing_call();

// For the Python hook, to which each call is dear. The first returns 0 inside another op.
PYTRACER_API uint64_t pytracer_enter_op(const pytracer::Call* call);
PYTRACER_API void pytracer_leave_op();
PYTRACER_API void pytracer_watch_wait(uint64_t call);
PYTRACER_API void pytracer_end_wait(uint64_t call, bool finished);

// The label that this thread's next calls carry, or 0. Returns the previous one.
PYTRACER_API int32_t pytracer_set_label(int32_t label);

// Notes a warning in the trace. Prints the process's first, unless another on the node has.
PYTRACER_API void pytracer_warn(const char* text);

// The same, for trouble that loses nothing: a later warning is still printed.
PYTRACER_API void pytracer_notice(const char* text);

// Notes where the training loop is. It is no sign of progress.
PYTRACER_API void pytracer_landmark(pytracer::Landmark landmark);

PYTRACER_API int64_t pytracer_now_ns();

// What the device has reached and finished. The calling thread queues a mark before and after each
// call and never waits. The poller reads the marks into the ring.
#pragma once

#include "intercept/communicator.h"

namespace pytracer {

constexpr const char* kAbortedText = "NCCL communicator was aborted";

// Null if marks are switched off, or do not work.
DeviceContext* prepareMarks(const Driver& driver, int32_t device);

// Goes on with host-only records, and says which call of the driver failed.
void giveUpMarks(const char* function, int code);

// Whether a driver call succeeded. If not, marks are given up.
inline bool succeeded(int code, const char* function) {
    if (code != 0) giveUpMarks(function, code);
    return code == 0;
}

// Queues the first mark, or returns null.
Span* openSpan(DeviceContext& context, void* stream, uint32_t mostCalls);
void addToSpan(Span& span, uint64_t call, const Communicator& communicator);

// Queues the second mark. The calls count as marked only if that works and they were `launched`.
void closeSpan(Span* span, bool launched);

// A non-blocking call reaches its stream later, so its second mark waits for noteLaunched.
void awaitLaunch(Communicator& communicator, Span* span);
void noteLaunched(Communicator& communicator, bool launched);

// The calls of this communicator get marks from now on, if `context` is not null.
void beginMarks(Communicator& communicator, DeviceContext* context);

// Before an abort, which lets the stream run on: the marks that follow it show no progress.
void failUnfinished(Communicator& communicator);

// After its destruction or its abort. The job may reset the device next.
void endMarks(Communicator& communicator, bool aborted);

}  // namespace pytracer

// When the device reached and finished each call. The calling thread queues a mark before and
// after the call and never waits. One background thread reads the marks into the ring.
#pragma once

#include "intercept/communicator.h"

namespace pytracer {

constexpr const char* kAbortedText = "NCCL communicator was aborted";

// Null unless timing is wanted and works.
DeviceContext* prepareTiming(const Driver& driver, int32_t device);

// Goes on with host-only records, and says why. `code` is the driver's result, or 0.
void giveUpTiming(const char* why, int code = 0);

// Whether a driver call succeeded. If not, timing is given up.
inline bool succeeded(int code, const char* what) {
    if (code != 0) giveUpTiming(what, code);
    return code == 0;
}

// Queues the first mark, or returns null.
Span* openSpan(DeviceContext& context, void* stream, uint32_t mostCalls);
void addToSpan(Span& span, uint64_t call, const Communicator& communicator);

// Queues the second mark. The calls count as timed only if that works and they were `launched`.
void closeSpan(Span* span, bool launched);

// A non-blocking call reaches its stream later, so its second mark waits for noteLaunched.
void awaitLaunch(Communicator& communicator, Span* span);
void noteLaunched(Communicator& communicator, bool launched);

// Has the marks read now, since the job may reset the device or end. It waits for no device.
// Marks that only the driver can read are then left alone: their context may soon be gone.
void collectLastDeviceTimes(const Communicator& communicator);

// An abort lets the stream run on, so the marks that follow it show no progress.
void failUnfinished(const Communicator& communicator);

}  // namespace pytracer

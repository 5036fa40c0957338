// Links library calls to the torch-level calls that caused them on another thread.
//
// torch_npu puts each collective in a queue, and one thread issues them in order. So a library
// call belongs to the oldest waiting torch call that can have caused it.
#pragma once

#include "intercept/communicator.h"
#include "recorder/recorder.h"

namespace pytracer {

// From now on torch-level calls are remembered. Until then they cost nothing more.
void followTorchCalls();

// Of a recent torch-level call, or kNoGroup.
int32_t groupOfTorchCall(uint64_t id);

// 0 unless this thread issues queued calls and one of them fits.
uint64_t claimQueuedTorchCall(const Communicator& communicator, const Call& call);

}  // namespace pytracer

// What the files of the CUDA runtime's functions share.
#pragma once

#include "device.h"

namespace simgpu {

inline thread_local cudaError_t t_lastError = cudaSuccess;

// The end of every call that needs a context: binds one, and lets a sticky error win.
inline cudaError_t finish(cudaError_t result = cudaSuccess) {
    threadHasContext() = true;
    contextIsActive(currentDevice()) = true;
    if (stickyError()) result = stickyError();
    if (result != cudaSuccess && result != cudaErrorNotReady) t_lastError = result;
    return result;
}

template <typename T, typename V>
cudaError_t answer(T* target, V value) {
    if (target) *target = static_cast<T>(value);
    return cudaSuccess;
}

// streams.cpp: what an event does in a graph that waits for it or records it.
Node waitingFor(cudaEvent_t event);
Node recording(cudaEvent_t event);

// graphs.cpp
void joinCapture(Stream* stream, Graph* graph);
bool isBeingCaptured(const Graph* graph);
void invalidate(Graph* graph);

// For calls that a capture may forbid, such as allocations and queries. An error ruins the capture.
cudaError_t checkUnsafeCall();

}  // namespace simgpu

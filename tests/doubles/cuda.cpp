// A stand-in libcuda.so.1. It runs the stamp kernel on the host, and aborts on what would ruin a
// graph capture. It has no function that synchronises, so tracing cannot call one.
#include <cstring>

#include "device.h"

#ifdef REAL_HEADER
#include <cuda.h>
#else
using CUresult = int;
using CUdevice = int;
using CUdeviceptr = unsigned long long;
using CUstreamCaptureStatus = int;
using CUstreamCaptureMode = int;
using CUcontext = void*;
using CUstream = void*;
using CUmodule = void*;
using CUfunction = void*;
#endif

using namespace stand_in;

namespace {

constexpr auto kSuccess = CUresult(0), kNotFound = CUresult(500), kUnknown = CUresult(999);
constexpr int kRelaxed = 2;

int g_context;
thread_local int t_captureMode;

CUresult unsafeDuringCapture(const char* name) {
    if (anyStreamIsCapturing() && t_captureMode != kRelaxed) violation(name);
    return fails(name) ? kUnknown : kSuccess;
}

}  // namespace

extern "C" {

CUresult cuCtxGetCurrent(CUcontext* context) {
    *context = reinterpret_cast<CUcontext>(&g_context);
    return kSuccess;
}

CUresult cuCtxGetDevice(CUdevice* device) {
    *device = 0;
    return kSuccess;
}

CUresult cuCtxPushCurrent_v2(CUcontext) {
    return kSuccess;
}

CUresult cuCtxPopCurrent_v2(CUcontext* context) {
    return cuCtxGetCurrent(context);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
    *status = CUstreamCaptureStatus(isCapturing(stream));
    return fails("cuStreamIsCapturing") ? kUnknown : kSuccess;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
    const int before = t_captureMode;
    t_captureMode = *mode;
    *mode = CUstreamCaptureMode(before);
    return kSuccess;
}

CUresult cuMemHostRegister_v2(void*, size_t, unsigned) {
    return unsafeDuringCapture("cuMemHostRegister");
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* pointer, void* memory, unsigned) {
    *pointer = reinterpret_cast<CUdeviceptr>(memory);
    return kSuccess;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    *module = static_cast<CUmodule>(const_cast<void*>(image));
    return unsafeDuringCapture("cuModuleLoadData");
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    char* found = strstr(reinterpret_cast<char*>(module), name);
    *function = reinterpret_cast<CUfunction>(found);
    return found ? kSuccess : kNotFound;
}

CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, CUstream stream, void** parameters, void**) {
    if (isCapturing(stream)) violation("a stamp was captured, and would replay with old arguments");
    if (fails("cuLaunchKernel")) return kUnknown;
    uint64_t* slot = *static_cast<uint64_t**>(parameters[0]);
    const uint64_t ticket = *static_cast<uint64_t*>(parameters[1]);
    enqueue(stream, [=] {
        __atomic_store_n(&slot[0], deviceClockNs(), __ATOMIC_RELAXED);
        __atomic_store_n(&slot[1], ticket, __ATOMIC_RELEASE);
    });
    return kSuccess;
}
}

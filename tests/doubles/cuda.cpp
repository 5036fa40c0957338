// A stand-in libcuda.so.1. It runs the stamp kernel on the host, and aborts on what would ruin a
// graph capture. None of its CUDA functions synchronises, so tracing cannot call one.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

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
using CUevent = void*;
struct CUuuid {
    char bytes[16];
};
using CUmodule = void*;
using CUfunction = void*;
#endif

using namespace stand_in;

namespace {

constexpr auto kSuccess = CUresult(0), kNotFound = CUresult(500), kUnknown = CUresult(999);
constexpr auto kNotReady = CUresult(600), kIllegalAddress = CUresult(700);
constexpr int kRelaxed = 2;

char g_contexts[64];  // one for each device
thread_local int t_captureMode;
thread_local std::vector<char*> t_pushed;

char* currentContext() {
    static const char* const rank = getenv("STAND_IN_RANK");
    return t_pushed.empty() ? g_contexts + (rank ? atoi(rank) : 0) : t_pushed.back();
}

struct EventState {
    char* context = currentContext();
    std::atomic<int> recorded{0}, reached{0};
};

// A stream may still hold an event that has been destroyed.
using Event = std::shared_ptr<EventState>;

Event& eventOf(CUevent handle) {
    return *reinterpret_cast<Event*>(handle);
}

struct Module {
    char* context;
    const char* image;
};

CUresult unsafeDuringCapture(const char* name) {
    if (anyStreamIsCapturing() && t_captureMode != kRelaxed) violation(name);
    return fails(name) ? kUnknown : kSuccess;
}

}  // namespace

extern "C" {

CUresult cuCtxGetCurrent(CUcontext* context) {
    *context = reinterpret_cast<CUcontext>(currentContext());
    return kSuccess;
}

void stand_in_synchronize(void* stream) {
    synchronize(stream);
}

CUresult cuCtxSetCurrent(CUcontext context) {
    t_pushed = {reinterpret_cast<char*>(context)};
    return kSuccess;
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
    memset(uuid->bytes, 0xa0 + device, sizeof uuid->bytes);
    return kSuccess;
}

CUresult cuDeviceGetPCIBusId(char* text, int length, CUdevice device) {
    snprintf(text, length, "0000:%02X:00.0", 0xe0 + device);
    return kSuccess;
}

CUresult cuEventCreate(CUevent* event, unsigned) {
    *event = reinterpret_cast<CUevent>(new Event(new EventState));
    return fails("cuEventCreate") ? kUnknown : kSuccess;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    const Event state = eventOf(event);
    if (isCapturing(stream)) violation("an event was captured, and can never be queried");
    if (state->context != currentContext()) violation("an event was used in another context");
    if (state->reached < state->recorded) violation("an event was reused before it was reached");
    if (fails("cuEventRecord")) return kUnknown;
    ++state->recorded;
    enqueue(stream, [state] { ++state->reached; });
    return kSuccess;
}

CUresult cuEventQuery(CUevent event) {
    mayBlock("cuEventQuery");
    if (unsafeDuringCapture("cuEventQuery") != kSuccess) return kIllegalAddress;
    return eventOf(event)->reached < eventOf(event)->recorded ? kNotReady : kSuccess;
}

CUresult cuEventDestroy_v2(CUevent event) {
    delete &eventOf(event);
    return kSuccess;
}

CUresult cuCtxGetDevice(CUdevice* device) {
    *device = currentContext() - g_contexts;
    return kSuccess;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    *device = ordinal;
    return kSuccess;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    *context = reinterpret_cast<CUcontext>(g_contexts + device);
    return kSuccess;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice) {
    return kSuccess;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    t_pushed.push_back(reinterpret_cast<char*>(context));
    return kSuccess;
}

CUresult cuCtxPopCurrent_v2(CUcontext* context) {
    cuCtxGetCurrent(context);
    t_pushed.pop_back();
    return kSuccess;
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

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
    *memory = memset(malloc(bytes), 0xff, bytes);
    return unsafeDuringCapture("cuMemHostAlloc");
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* pointer, void* memory, unsigned) {
    *pointer = reinterpret_cast<CUdeviceptr>(memory);
    return kSuccess;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    *module =
        reinterpret_cast<CUmodule>(new Module{currentContext(), static_cast<const char*>(image)});
    return unsafeDuringCapture("cuModuleLoadData");
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    *function = reinterpret_cast<CUfunction>(module);
    return strstr(reinterpret_cast<Module*>(module)->image, name) ? kSuccess : kNotFound;
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void** parameters, void**) {
    if (isCapturing(stream)) violation("a stamp was captured, and would replay with old arguments");
    if (reinterpret_cast<Module*>(function)->context != currentContext()) {
        violation("a kernel was launched in another device's context");
    }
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

// The part of CUDA's driver interface that device marks use. Tests check it against cuda.h.
#pragma once

#include <cstddef>

#include "device/driver.h"
#include "device/found_library.h"
#include "device/marks.h"

namespace pytracer::cuda {

constexpr int kRelaxedCapture = 2;

struct Api {
    int (*getContext)(void** context);
    int (*setContext)(void* context);
    int (*getContextId)(void* context, unsigned long long* id);  // from CUDA 12
    int (*getDevice)(int* device);
    int (*deviceAt)(int* device, int ordinal);
    int (*getUuid)(unsigned char (*uuid)[16], int device);
    int (*getBusId)(char* text, int length, int device);
    int (*retainPrimaryContext)(void** context, int device);
    int (*releasePrimaryContext)(int device);
    int (*pushContext)(void* context);
    int (*popContext)(void** context);
    int (*isCapturing)(void* stream, int* status);
    int (*exchangeCaptureMode)(int* mode);
    int (*createEvent)(void** event, unsigned flags);
    int (*recordEvent)(void* event, void* stream);
    int (*queryEvent)(void* event);
    int (*destroyEvent)(void* event);
    int (*registerMemory)(void* memory, size_t bytes, unsigned flags);
    int (*allocateMemory)(void** memory, size_t bytes, unsigned flags);
    int (*getDevicePointer)(uint64_t* pointer, void* memory, unsigned flags);
    int (*loadModule)(void** module, const void* image);
    int (*getFunction)(void** function, void* module, const char* name);
    int (*launch)(void* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  unsigned sharedBytes, void* stream, void** parameters, void** extra);

    void resolveAll(void* library) {
        resolve(library, "cuCtxGetCurrent", getContext);
        resolve(library, "cuCtxSetCurrent", setContext);
        resolve(library, "cuCtxGetId", getContextId);
        resolve(library, "cuCtxGetDevice", getDevice);
        resolve(library, "cuDeviceGet", deviceAt);
        resolve(library, "cuDeviceGetUuid_v2", getUuid);
        resolve(library, "cuDeviceGetPCIBusId", getBusId);
        resolve(library, "cuDevicePrimaryCtxRetain", retainPrimaryContext);
        resolve(library, "cuDevicePrimaryCtxRelease_v2", releasePrimaryContext);
        resolve(library, "cuCtxPushCurrent_v2", pushContext);
        resolve(library, "cuCtxPopCurrent_v2", popContext);
        resolve(library, "cuStreamIsCapturing", isCapturing);
        resolve(library, "cuThreadExchangeStreamCaptureMode", exchangeCaptureMode);
        resolve(library, "cuEventCreate", createEvent);
        resolve(library, "cuEventRecord", recordEvent);
        resolve(library, "cuEventQuery", queryEvent);
        resolve(library, "cuEventDestroy_v2", destroyEvent);
        resolve(library, "cuMemHostRegister_v2", registerMemory);
        resolve(library, "cuMemHostAlloc", allocateMemory);
        resolve(library, "cuMemHostGetDevicePointer_v2", getDevicePointer);
        resolve(library, "cuModuleLoadData", loadModule);
        resolve(library, "cuModuleGetFunction", getFunction);
        resolve(library, "cuLaunchKernel", launch);
    }

    bool canReachDevices() const {
        return getContext && isCapturing && deviceAt && retainPrimaryContext &&
               releasePrimaryContext && pushContext && popContext;
    }

    // One thread may drive several devices, so another context can be current.
    template <typename Action>
    bool inContext(void* context, Action action) const {
        void* current = nullptr;
        if (!succeeded(getContext(&current), "cuCtxGetCurrent")) return false;
        if (current == context) return action();
        if (!succeeded(pushContext(context), "cuCtxPushCurrent")) return false;
        const bool result = action();
        popContext(&current);
        return result;
    }
};

// Each is for the current context, `handle`. Null if the driver cannot do it.
DeviceContext* prepareEvents(const Api& cuda, void* handle);
DeviceContext* prepareStamps(const Api& cuda, void* handle);

}  // namespace pytracer::cuda

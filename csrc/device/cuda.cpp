// Finds a device's card and context, and chooses its kind of marks.
#include <cstring>

#include "device/cuda_api.h"
#include "recorder/recorder.h"
#include "recorder/settings.h"

namespace pytracer::cuda {
namespace {

constexpr int kNoContext = 201;
constexpr int kLegacyStreamDuringCapture = 906;

const Api* g_api;

const Api* api() {
    return __atomic_load_n(&g_api, __ATOMIC_ACQUIRE);
}

bool load() {
    return findLibrary("libcuda.so.1", g_api);
}

int32_t currentDevice() {
    int device = -1;
    return api()->getDevice && api()->getDevice(&device) == 0 ? device : -1;
}

void describeCard(int32_t ordinal, Text& json) {
    describeVisibleDevices("CUDA_VISIBLE_DEVICES", json);
    const Api* cuda = api();
    int device = 0;
    if (!cuda || !cuda->deviceAt || cuda->deviceAt(&device, ordinal) != 0) return;
    char bus[32] = "";
    if (cuda->getBusId && cuda->getBusId(bus, sizeof bus - 1, device) == 0) {
        json.add(",\"bus\":").quoted(bus);
    }
    unsigned char uuid[16];
    if (!cuda->getUuid || cuda->getUuid(&uuid, device) != 0) return;
    json.add(",\"uuid\":\"GPU");
    for (int i = 0; i < 16; ++i) {
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) json.put('-');
        json.hex(uuid[i] >> 4).hex(uuid[i] & 15);
    }
    json.put('"');
}

Capture capture(void* stream) {
    const Api* cuda = api();
    if (!cuda || !cuda->isCapturing) return Capture::Unknown;
    int status = 0;
    const int result = cuda->isCapturing(stream, &status);
    // A new thread has no context until NCCL's own call of the runtime gives it one.
    if (result == kLegacyStreamDuringCapture || result == kNoContext) return Capture::Unknown;
    if (!succeeded(result, "cuStreamIsCapturing")) return Capture::Unknown;
    return status == 0 ? Capture::None : Capture::Active;
}

// The stamp behind a call is a kernel that waits for that call. In a single hardware queue it would
// hold up every other stream too, and a send and a receive on two streams could deadlock. NCCL
// itself records an event in that place.
bool hasOneHardwareQueue() {
    const char* setting = environmentValue("CUDA_DEVICE_MAX_CONNECTIONS");
    return setting && strcmp(setting, "1") == 0;
}

DeviceContext* prepareCurrent(const Api& cuda, bool timed) {
    void* handle = nullptr;
    if (!succeeded(cuda.getContext(&handle), "cuCtxGetCurrent") || !handle) return nullptr;
    if (timed && !hasOneHardwareQueue()) return prepareStamps(cuda, handle);
    static bool told;
    if (timed && !__atomic_exchange_n(&told, true, __ATOMIC_RELAXED)) {
        pytracer_notice(
            "with CUDA_DEVICE_MAX_CONNECTIONS=1 calls get no durations, since timing them could "
            "hold up other streams. What each device has finished is still recorded");
    }
    return prepareEvents(cuda, handle);
}

// NCCL has just set itself up in that device's primary context, so retaining it creates nothing.
DeviceContext* prepareOther(const Api& cuda, int32_t ordinal, bool timed) {
    int device = 0;
    void* handle = nullptr;
    if (!succeeded(cuda.deviceAt(&device, ordinal), "cuDeviceGet") ||
        !succeeded(cuda.retainPrimaryContext(&handle, device), "cuDevicePrimaryCtxRetain")) {
        return nullptr;
    }
    DeviceContext* context = nullptr;
    cuda.inContext(handle, [&] { return (context = prepareCurrent(cuda, timed)) != nullptr; });
    cuda.releasePrimaryContext(device);
    return context;
}

DeviceContext* prepare(int32_t device, bool timed) {
    const Api& cuda = *api();
    if (!cuda.canReachDevices()) return nullptr;
    const bool isCurrent = device == kCurrentDevice || device == currentDevice();
    return isCurrent ? prepareCurrent(cuda, timed) : prepareOther(cuda, device, timed);
}

}  // namespace
}  // namespace pytracer::cuda

const pytracer::Driver pytracer::kCuda = {cuda::load, cuda::currentDevice, cuda::describeCard,
                                          cuda::capture, cuda::prepare};

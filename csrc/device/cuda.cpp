// Marks are launches of stamp.cu, which writes to host memory. Reading them makes no driver call,
// so it cannot break a graph capture, and it still works when the driver is stuck.
#include <sys/mman.h>

#include <cstring>
#include <new>

#include "device/driver.h"
#include "device/found_library.h"
#include "device/timing.h"
#include "recorder/settings.h"
#include "stamp_ptx.h"

namespace pytracer {
namespace {

constexpr uint64_t kStamps = 1 << 15;
constexpr int kMostSlotsTried = 64;
constexpr unsigned kPortableAndMapped = 1 | 2;
constexpr int kRelaxedCapture = 2;
constexpr int kNoContext = 201;
constexpr int kNotSupported = 801;
constexpr int kLegacyStreamDuringCapture = 906;

struct Api {
    int (*getContext)(void** context);
    int (*getContextId)(void* context, unsigned long long* id);  // from CUDA 12
    int (*getDevice)(int* device);
    int (*deviceAt)(int* device, int ordinal);
    int (*retainPrimaryContext)(void** context, int device);
    int (*releasePrimaryContext)(int device);
    int (*pushContext)(void* context);
    int (*popContext)(void** context);
    int (*isCapturing)(void* stream, int* status);
    int (*exchangeCaptureMode)(int* mode);
    int (*registerMemory)(void* memory, size_t bytes, unsigned flags);
    int (*allocateMemory)(void** memory, size_t bytes, unsigned flags);
    int (*getDevicePointer)(uint64_t* pointer, void* memory, unsigned flags);
    int (*loadModule)(void** module, const void* image);
    int (*getFunction)(void** function, void* module, const char* name);
    int (*launch)(void* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  unsigned sharedBytes, void* stream, void** parameters, void** extra);

    void resolveAll(void* library) {
        resolve(library, "cuCtxGetCurrent", getContext);
        resolve(library, "cuCtxGetId", getContextId);
        resolve(library, "cuCtxGetDevice", getDevice);
        resolve(library, "cuDeviceGet", deviceAt);
        resolve(library, "cuDevicePrimaryCtxRetain", retainPrimaryContext);
        resolve(library, "cuDevicePrimaryCtxRelease_v2", releasePrimaryContext);
        resolve(library, "cuCtxPushCurrent_v2", pushContext);
        resolve(library, "cuCtxPopCurrent_v2", popContext);
        resolve(library, "cuStreamIsCapturing", isCapturing);
        resolve(library, "cuThreadExchangeStreamCaptureMode", exchangeCaptureMode);
        resolve(library, "cuMemHostRegister_v2", registerMemory);
        resolve(library, "cuMemHostAlloc", allocateMemory);
        resolve(library, "cuMemHostGetDevicePointer_v2", getDevicePointer);
        resolve(library, "cuModuleLoadData", loadModule);
        resolve(library, "cuModuleGetFunction", getFunction);
        resolve(library, "cuLaunchKernel", launch);
    }

    bool canTime() const {
        return getContext && isCapturing && (registerMemory || allocateMemory) &&
               getDevicePointer && loadModule && getFunction && launch;
    }

    bool canReachOtherDevices() const {
        return deviceAt && retainPrimaryContext && releasePrimaryContext && pushContext &&
               popContext;
    }
};

struct Stamp {
    uint64_t timeNs;
    uint64_t ticket;
};

struct Context : DeviceContext {
    unsigned long long id;  // a reset keeps a context's handle, but not its modules
    Stamp* stamps;
    uint64_t stampsOnDevice;
    void* kernel;
    uint64_t lastTicket;
    Context* next;
    bool inUse[kStamps];
};

const Api* g_api;
Context* g_contexts;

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

// Our own mapping where the driver allows it, since a reset cannot take that from the poller.
bool allocateStamps(const Api& cuda, void*& memory) {
    constexpr size_t kBytes = kStamps * sizeof(Stamp);
    memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (!succeeded(memory == MAP_FAILED, "mmap")) return false;
    const int result = cuda.registerMemory ? cuda.registerMemory(memory, kBytes, kPortableAndMapped)
                                           : kNotSupported;
    if (result != 0) munmap(memory, kBytes);
    if (result == 0 || !cuda.allocateMemory) return succeeded(result, "cuMemHostRegister");
    if (!succeeded(cuda.allocateMemory(&memory, kBytes, kPortableAndMapped), "cuMemHostAlloc")) {
        return false;
    }
    memset(memory, 0, kBytes);
    return true;
}

bool loadKernel(const Api& cuda, Context& context) {
    void* memory = nullptr;
    if (!allocateStamps(cuda, memory)) return false;
    context.stamps = static_cast<Stamp*>(memory);
    void* module = nullptr;
    return succeeded(cuda.getDevicePointer(&context.stampsOnDevice, memory, 0),
                     "cuMemHostGetDevicePointer") &&
           succeeded(cuda.loadModule(&module, kStampPtx), "cuModuleLoadData") &&
           succeeded(cuda.getFunction(&context.kernel, module, "pytracer_stamp"),
                     "cuModuleGetFunction");
}

Context* newContext(const Api& cuda, void* handle, unsigned long long id) {
    void* memory = malloc(sizeof(Context));
    if (!memory) return nullptr;
    auto* context = new (memory) Context{{&kCuda, handle}, id, nullptr, 0, nullptr, 0, nullptr, {}};
    int mode = kRelaxedCapture;  // or these calls would ruin another thread's capture
    const bool relaxed = cuda.exchangeCaptureMode && cuda.exchangeCaptureMode(&mode) == 0;
    const bool loaded = loadKernel(cuda, *context);
    if (relaxed) cuda.exchangeCaptureMode(&mode);
    if (!loaded) {
        free(context);
        return nullptr;
    }
    context->next = __atomic_load_n(&g_contexts, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&g_contexts, &context->next, context, true,
                                        __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
        continue;
    }
    return context;
}

Context* prepareCurrent(const Api& cuda) {
    void* handle = nullptr;
    if (!succeeded(cuda.getContext(&handle), "cuCtxGetCurrent") || !handle) {
        giveUpTiming("there is no CUDA context");
        return nullptr;
    }
    unsigned long long id = 0;
    if (cuda.getContextId) cuda.getContextId(handle, &id);
    Context* known = __atomic_load_n(&g_contexts, __ATOMIC_ACQUIRE);
    while (known && (known->handle != handle || known->id != id)) known = known->next;
    return known ? known : newContext(cuda, handle, id);
}

// NCCL has just set itself up in that device's primary context, so retaining it creates nothing.
Context* prepareOther(const Api& cuda, int32_t ordinal) {
    int device = 0;
    void* handle = nullptr;
    if (!succeeded(cuda.deviceAt(&device, ordinal), "cuDeviceGet") ||
        !succeeded(cuda.retainPrimaryContext(&handle, device), "cuDevicePrimaryCtxRetain")) {
        return nullptr;
    }
    Context* context = nullptr;
    if (succeeded(cuda.pushContext(handle), "cuCtxPushCurrent")) {
        context = prepareCurrent(cuda);
        cuda.popContext(&handle);
    }
    cuda.releasePrimaryContext(device);
    return context;
}

// The mark behind a call waits for that call. In a single hardware queue it would hold up every
// other stream too, and a send and a receive on two streams could deadlock.
bool hasOneHardwareQueue() {
    const char* setting = environmentValue("CUDA_DEVICE_MAX_CONNECTIONS");
    return setting && strcmp(setting, "1") == 0;
}

DeviceContext* prepare(int32_t device) {
    const Api& cuda = *api();
    const bool isCurrent = device == kCurrentDevice || device == currentDevice();
    if (!cuda.canTime() || !(isCurrent || cuda.canReachOtherDevices())) {
        giveUpTiming("the CUDA driver is too old");
    } else if (hasOneHardwareQueue()) {
        giveUpTiming("with CUDA_DEVICE_MAX_CONNECTIONS=1 its marks could hold up other streams");
    } else {
        return isCurrent ? prepareCurrent(cuda) : prepareOther(cuda, device);
    }
    return nullptr;
}

// 0 if every slot that it tries belongs to a call that is still running.
uint64_t takeTicket(Context& context) {
    for (int tried = 0; tried < kMostSlotsTried; ++tried) {
        const uint64_t ticket = __atomic_add_fetch(&context.lastTicket, 1, __ATOMIC_RELAXED);
        if (!__atomic_exchange_n(&context.inUse[ticket % kStamps], true, __ATOMIC_ACQUIRE)) {
            return ticket;
        }
    }
    return 0;
}

bool mark(DeviceContext& base, void* stream, StreamMark& ticket) {
    const Api& cuda = *api();
    auto& context = static_cast<Context&>(base);
    void* current = nullptr;
    ticket = takeTicket(context);
    if (ticket == 0 || !succeeded(cuda.getContext(&current), "cuCtxGetCurrent")) return false;
    const bool switches = current != context.handle && cuda.pushContext && cuda.popContext;
    if (switches && !succeeded(cuda.pushContext(context.handle), "cuCtxPushCurrent")) return false;
    uint64_t slot = context.stampsOnDevice + ticket % kStamps * sizeof(Stamp);
    void* parameters[] = {&slot, &ticket};
    const int result =
        cuda.launch(context.kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters, nullptr);
    if (switches) cuda.popContext(&current);
    return succeeded(result, "cuLaunchKernel");
}

Progress read(DeviceContext& context, StreamMark ticket, StreamMark, int64_t& deviceNs) {
    Stamp& stamp = static_cast<Context&>(context).stamps[ticket % kStamps];
    if (__atomic_load_n(&stamp.ticket, __ATOMIC_ACQUIRE) != ticket) return Progress::Pending;
    deviceNs = static_cast<int64_t>(__atomic_load_n(&stamp.timeNs, __ATOMIC_RELAXED));
    return Progress::Reached;
}

void release(DeviceContext& context, StreamMark ticket) {
    bool& inUse = static_cast<Context&>(context).inUse[ticket % kStamps];
    __atomic_store_n(&inUse, false, __ATOMIC_RELEASE);
}

}  // namespace

const Driver kCuda = {true, load, currentDevice, capture, prepare, mark, read, release};

}  // namespace pytracer

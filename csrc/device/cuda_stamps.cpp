// Marks that are launches of stamp.cu, which writes the device's clock to host memory. Reading them
// makes no driver call, so it still works when the driver is stuck.
#include <sys/mman.h>

#include <cstring>
#include <new>

#include "device/cuda_api.h"
#include "stamp_ptx.h"

namespace pytracer::cuda {
namespace {

constexpr uint64_t kStamps = 1 << 15;
constexpr int kMostSlotsTried = 64;
constexpr unsigned kPortableAndMapped = 1 | 2;
constexpr int kNotSupported = 801;

struct Stamp {
    uint64_t timeNs;
    uint64_t ticket;
};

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

class Stamps final : public DeviceContext {
  public:
    Stamps(const Api& cuda, void* handle, unsigned long long id)
        : DeviceContext(true, true), d_cuda(cuda), d_handle(handle), d_id(id) {}

    bool isFor(void* handle, unsigned long long id) const {
        return handle == d_handle && id == d_id;
    }

    bool loadKernel() {
        void *memory = nullptr, *module = nullptr;
        if (!allocateStamps(d_cuda, memory)) return false;
        d_stamps = static_cast<Stamp*>(memory);
        return succeeded(d_cuda.getDevicePointer(&d_stampsOnDevice, memory, 0),
                         "cuMemHostGetDevicePointer") &&
               succeeded(d_cuda.loadModule(&module, kStampPtx), "cuModuleLoadData") &&
               succeeded(d_cuda.getFunction(&d_kernel, module, "pytracer_stamp"),
                         "cuModuleGetFunction");
    }

    bool mark(void* stream, StreamMark& ticket) override {
        ticket = takeTicket();
        uint64_t slot = d_stampsOnDevice + ticket % kStamps * sizeof(Stamp);
        void* parameters[] = {&slot, &ticket};
        return ticket != 0 && d_cuda.inContext(d_handle, [&] {
            return succeeded(
                d_cuda.launch(d_kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters, nullptr),
                "cuLaunchKernel");
        });
    }

    Progress read(StreamMark ticket, StreamMark, int64_t& deviceNs) override {
        Stamp& stamp = d_stamps[ticket % kStamps];
        if (__atomic_load_n(&stamp.ticket, __ATOMIC_ACQUIRE) != ticket) return Progress::Pending;
        deviceNs = static_cast<int64_t>(__atomic_load_n(&stamp.timeNs, __ATOMIC_RELAXED));
        return Progress::Reached;
    }

    void release(StreamMark ticket) override {
        __atomic_store_n(&d_inUse[ticket % kStamps], false, __ATOMIC_RELEASE);
    }

    Stamps* next = nullptr;

  private:
    // 0 if every slot that it tries belongs to a call that is still running.
    uint64_t takeTicket() {
        for (int tried = 0; tried < kMostSlotsTried; ++tried) {
            const uint64_t ticket = __atomic_add_fetch(&d_lastTicket, 1, __ATOMIC_RELAXED);
            if (!__atomic_exchange_n(&d_inUse[ticket % kStamps], true, __ATOMIC_ACQUIRE)) {
                return ticket;
            }
        }
        return 0;
    }

    const Api& d_cuda;
    void* d_handle;
    unsigned long long d_id;  // a reset keeps a context's handle, but not its modules
    Stamp* d_stamps = nullptr;
    uint64_t d_stampsOnDevice = 0;
    void* d_kernel = nullptr;
    uint64_t d_lastTicket = 0;
    bool d_inUse[kStamps] = {};
};

Stamps* g_known;

Stamps* newStamps(const Api& cuda, void* handle, unsigned long long id) {
    void* memory = malloc(sizeof(Stamps));
    if (!memory) return nullptr;
    auto* stamps = new (memory) Stamps(cuda, handle, id);
    int mode = kRelaxedCapture;  // or these calls would ruin another thread's capture
    const bool relaxed = cuda.exchangeCaptureMode && cuda.exchangeCaptureMode(&mode) == 0;
    const bool loaded = stamps->loadKernel();
    if (relaxed) cuda.exchangeCaptureMode(&mode);
    if (!loaded) return free(memory), nullptr;
    stamps->next = __atomic_load_n(&g_known, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&g_known, &stamps->next, stamps, true, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED)) {
        continue;
    }
    return stamps;
}

}  // namespace

DeviceContext* prepareStamps(const Api& cuda, void* handle) {
    const bool able = (cuda.registerMemory || cuda.allocateMemory) && cuda.getDevicePointer &&
                      cuda.loadModule && cuda.getFunction && cuda.launch;
    if (!able) return nullptr;
    unsigned long long id = 0;
    if (cuda.getContextId) cuda.getContextId(handle, &id);
    Stamps* known = __atomic_load_n(&g_known, __ATOMIC_ACQUIRE);
    while (known && !known->isFor(handle, id)) known = known->next;
    return known ? known : newStamps(cuda, handle, id);
}

}  // namespace pytracer::cuda

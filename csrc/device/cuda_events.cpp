// Marks that are events without timing. They tell whether a stream has got there, not when.
#include <new>

#include "device/cuda_api.h"
#include "device/event_pool.h"

namespace pytracer::cuda {
namespace {

constexpr unsigned kDisableTiming = 2;
constexpr int kNotReady = 600;

class Events final : public DeviceContext {
  public:
    Events(const Api& cuda, void* handle)
        : DeviceContext(false, false), d_cuda(cuda), d_handle(handle) {}

    bool mark(void* stream, StreamMark& made) override {
        const auto create = [&](void** event) {
            return succeeded(d_cuda.createEvent(event, kDisableTiming), "cuEventCreate");
        };
        return d_cuda.inContext(d_handle, [&] {
            return d_pool.take(made, create) &&
                   succeeded(d_cuda.recordEvent(EventPool::eventOf(made), stream), "cuEventRecord");
        });
    }

    Progress read(StreamMark mark, StreamMark, int64_t&) override {
        if (!enter()) return Progress::Lost;
        const int result = d_cuda.queryEvent(EventPool::eventOf(mark));
        if (result == kNotReady) return Progress::Pending;
        return succeeded(result, "cuEventQuery") ? Progress::Reached : Progress::Lost;
    }

    void release(StreamMark mark) override { d_pool.giveBack(mark); }

    void destroySpareMarks() override { d_pool.destroySpare(d_cuda.destroyEvent); }

  private:
    // In any other mode, the poller's queries would ruin a capture by another thread.
    bool enter() const {
        static thread_local const Events* entered;
        if (entered == this) return true;
        int mode = kRelaxedCapture;
        if (!succeeded(d_cuda.exchangeCaptureMode(&mode), "cuThreadExchangeStreamCaptureMode") ||
            !succeeded(d_cuda.setContext(d_handle), "cuCtxSetCurrent")) {
            return false;
        }
        entered = this;
        return true;
    }

    const Api& d_cuda;
    void* d_handle;
    EventPool d_pool;
};

}  // namespace

DeviceContext* prepareEvents(const Api& cuda, void* handle) {
    const bool able = cuda.createEvent && cuda.recordEvent && cuda.queryEvent &&
                      cuda.destroyEvent && cuda.setContext && cuda.exchangeCaptureMode;
    void* memory = able ? malloc(sizeof(Events)) : nullptr;
    return memory ? new (memory) Events(cuda, handle) : nullptr;
}

}  // namespace pytracer::cuda

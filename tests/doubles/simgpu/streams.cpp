// Streams and events. All streams behave as non-blocking ones.
#include <unistd.h>

#include <mutex>

#include "runtime.h"

using namespace simgpu;

namespace {

// One recording of an event. It holds the time at which the stream got there, or 0.
using Mark = std::shared_ptr<std::atomic<uint64_t>>;

// An event that was never recorded, or last in a capture, has neither a mark nor a stream.
struct Recording {
    Mark mark;
    Graph* capture = nullptr;        // in which it was last recorded
    const Stream* stream = nullptr;  // a place in a stream will do when no time is wanted
    uint64_t place = 0;

    bool isReached() const { return stream ? stream->finished >= place : !mark || *mark; }
};

struct Event {
    int device;
    bool timed;
    std::mutex lock;
    Recording latest;
};

Event& eventOf(cudaEvent_t handle) {
    return *reinterpret_cast<Event*>(handle);
}

Recording latestOf(cudaEvent_t handle) {
    std::lock_guard held(eventOf(handle).lock);
    return eventOf(handle).latest;
}

void setLatest(cudaEvent_t handle, Recording recording) {
    std::lock_guard held(eventOf(handle).lock);
    eventOf(handle).latest = std::move(recording);
}

// No mode of capture allows a question about an event that stands for a captured node.
cudaError_t checkAskable(const Recording& recording) {
    if (!recording.capture || !isBeingCaptured(recording.capture)) return checkUnsafeCall();
    invalidate(recording.capture);
    return cudaErrorCapturedEvent;
}

cudaError_t checkAskable(const Stream* stream) {
    if (!stream->capture) return checkUnsafeCall();
    invalidate(stream->capture);
    return cudaErrorStreamCaptureUnsupported;
}

}  // namespace

Node simgpu::waitingFor(cudaEvent_t event) {
    return [event]() -> Task {
        return [own = latestOf(event)] { return own.isReached() ? Poll::Done : Poll::Blocked; };
    };
}

Node simgpu::recording(cudaEvent_t event) {
    return [event]() -> Task {
        const Mark mark = std::make_shared<std::atomic<uint64_t>>(0);
        setLatest(event, {mark});
        return [mark] { return *mark = nowNs(), Poll::Done; };
    };
}

extern "C" {

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int priority) {
    return finish(answer(stream, reinterpret_cast<cudaStream_t>(newStream(priority))));
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
    return cudaStreamCreateWithPriority(stream, flags, 0);
}
cudaError_t cudaStreamCreate(cudaStream_t* stream) {
    return cudaStreamCreateWithFlags(stream, 0);
}
cudaError_t cudaStreamDestroy(cudaStream_t) {
    return finish();  // its tasks may still run
}
cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
    return answer(priority, streamOf(stream)->priority);
}
cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
    return answer(id, streamOf(stream)->id);
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    const cudaError_t refusal = checkAskable(streamOf(stream));
    return finish(refusal ? refusal : synchronize(streamOf(stream)));
}
cudaError_t cudaStreamQuery(cudaStream_t handle) {
    const Stream* stream = streamOf(handle);
    if (const cudaError_t refusal = checkAskable(stream)) return finish(refusal);
    return finish(stream->finished == stream->queued ? cudaSuccess : cudaErrorNotReady);
}
cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned flags) {
    Stream* stream = streamOf(handle);
    const Recording latest = latestOf(event);
    if (stream->capture && (flags & cudaEventWaitExternal)) {
        addNode(stream->capture, waitingFor(event));
    } else if (latest.capture && isBeingCaptured(latest.capture)) {
        joinCapture(stream, latest.capture);
    } else if (stream->capture && (latest.mark || latest.stream)) {
        invalidate(stream->capture);
        return finish(cudaErrorStreamCaptureIsolation);
    } else if (!latest.isReached()) {
        return finish(enqueue(stream, waitingFor(event)()));
    }
    return finish();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* made, unsigned flags) {
    auto* event = new Event{currentDevice(), !(flags & cudaEventDisableTiming), {}, {}};
    return finish(answer(made, reinterpret_cast<cudaEvent_t>(event)));
}
cudaError_t cudaEventCreate(cudaEvent_t* event) {
    return cudaEventCreateWithFlags(event, 0);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete &eventOf(event);
    return finish();
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t handle, unsigned flags) {
    Stream* stream = streamOf(handle);
    if (stream->device != eventOf(event).device) return finish(cudaErrorInvalidResourceHandle);
    if (!stream->capture && eventOf(event).timed)
        return finish(enqueue(stream, recording(event)()));
    if (!stream->capture) {
        const cudaError_t result = enqueue(stream, [] { return Poll::Done; });
        setLatest(event, {nullptr, nullptr, stream, stream->queued});
        return finish(result);
    }
    if (flags & cudaEventRecordExternal) {
        addNode(stream->capture, recording(event));
    } else {
        setLatest(event, {nullptr, stream->capture});
    }
    return finish();
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return cudaEventRecordWithFlags(event, stream, 0);
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
    while (nowNs() < queriesBlockUntilNs()) usleep(10000);
    const Recording latest = latestOf(event);
    if (const cudaError_t refusal = checkAskable(latest)) return finish(refusal);
    return finish(latest.isReached() ? cudaSuccess : cudaErrorNotReady);
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    const Recording latest = latestOf(event);
    const cudaError_t refusal = checkAskable(latest);
    return finish(refusal ? refusal : waitUntil([&] { return latest.isReached(); }));
}
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t from, cudaEvent_t to) {
    const Mark start = latestOf(from).mark, end = latestOf(to).mark;
    if (!start || !end || !eventOf(from).timed || !eventOf(to).timed) {
        return finish(cudaErrorInvalidResourceHandle);
    }
    if (!*start || !*end) return finish(cudaErrorNotReady);
    return finish(answer(milliseconds, static_cast<int64_t>(*end - *start) * 1e-6));
}

}  // extern "C"

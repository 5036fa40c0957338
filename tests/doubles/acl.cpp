// A stand-in libascendcl.so: devices, contexts, events and graphs.
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <memory>

#include "device.h"

using namespace stand_in;

namespace {

constexpr int kSuccess = 0, kNoContext = 107002, kNotComplete = 107006, kInternal = 507899;
constexpr uint32_t kPooled = 0x1, kTimeLine = 0x8;

struct EventState {
    uint32_t flags;
    std::atomic<int> recorded{0}, reached{0};
    std::atomic<uint64_t> reachedNs{0};

    bool isPending() const { return reached < recorded; }
};

// A stream may still hold an event that has been destroyed.
using Event = std::shared_ptr<EventState>;

int g_context;
std::atomic<int32_t> g_device;
thread_local void* t_context;

}  // namespace

extern "C" {

int aclrtSetDevice(int32_t device) {
    g_device = device;
    t_context = &g_context;
    return kSuccess;
}

int aclrtGetDevice(int32_t* device) {
    *device = g_device;
    return t_context ? kSuccess : kNoContext;
}

// As in a container that was given the cards from STAND_IN_FIRST_CARD on.
int aclrtGetPhyDevIdByUserDevId(int32_t device, int32_t* physical) {
    const char* first = getenv("STAND_IN_FIRST_CARD");
    *physical = device + (first ? atoi(first) : 0);
    return first ? kSuccess : kInternal;
}

void stand_in_synchronize(void* stream) {
    synchronize(stream);
}

int aclmdlRICaptureEnd(void* stream, std::vector<Work>** model) {
    *model = new std::vector<Work>(endCapture(stream));
    return kSuccess;
}

int aclmdlRIExecuteAsync(std::vector<Work>* model, void* stream) {
    for (const Work& work : *model) enqueue(stream, work);
    return kSuccess;
}

int aclrtGetCurrentContext(void** context) {
    *context = t_context;
    return t_context ? kSuccess : kNoContext;
}

int aclrtSetCurrentContext(void* context) {
    t_context = context;
    return kSuccess;
}

int aclmdlRICaptureGetInfo(void* stream, int* status, void**) {
    *status = isCapturing(stream);
    return fails("aclmdlRICaptureGetInfo") ? kInternal : kSuccess;
}

int aclrtCreateEventExWithFlag(Event** event, uint32_t flags) {
    if (!t_context) return kNoContext;
    if (fails("aclrtCreateEvent")) return kInternal;
    *event = new Event(new EventState{flags});
    return kSuccess;
}

int aclrtCreateEventWithFlag(Event** event, uint32_t flags) {
    return aclrtCreateEventExWithFlag(event, flags);
}

int aclrtRecordEvent(Event* event, void* stream) {
    if (isCapturing(stream)) violation("an event was captured, and can never be queried");
    if ((*event)->flags == (kPooled | kTimeLine)) violation("a pooled event can block its caller");
    if (!t_context) return kNoContext;
    if (fails("aclrtRecordEvent")) return kInternal;
    ++(*event)->recorded;
    enqueue(stream, [state = *event] {
        state->reachedNs = deviceClockNs();
        ++state->reached;
    });
    return kSuccess;
}

int aclrtStreamWaitEvent(void* stream, Event* event) {
    enqueue(stream, [state = *event, wanted = (*event)->recorded.load()] {
        while (state->reached < wanted) usleep(1000);
    });
    return kSuccess;
}

int aclrtQueryEventStatus(Event* event, int* status) {
    mayBlock("aclrtQueryEventStatus");
    *status = !(*event)->isPending();
    return fails("aclrtQueryEventStatus") ? kInternal : kSuccess;
}

int aclrtEventElapsedTime(float* milliseconds, Event* start, Event* end) {
    for (const Event& event : {*start, *end}) {
        if (event->isPending() || !(event->flags & kTimeLine)) return kNotComplete;
    }
    *milliseconds = ((*end)->reachedNs - (*start)->reachedNs) / 1e6;
    return kSuccess;
}

int aclrtDestroyEvent(Event* event) {
    delete event;
    return kSuccess;
}
}

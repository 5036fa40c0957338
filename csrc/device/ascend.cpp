// Marks are ACL events. An event has no clock of its own: a pair gives a duration, and the time
// at which the first was reached is known only to within one poll.
#include <new>

#include "device/driver.h"
#include "device/found_library.h"
#include "device/timing.h"

namespace pytracer {
namespace {

// Not ACL_EVENT_SYNC: those come from a small pool, and recording one can block.
constexpr uint32_t kTimeLine = 0x8;
constexpr int kComplete = 1;
constexpr int kRelaxedCapture = 2;
constexpr int kNotSupported = 207000;

struct Api {
    int (*getContext)(void** context);
    int (*setContext)(void* context);
    int (*getDevice)(int32_t* device);
    int (*createEvent)(void** event, uint32_t flags);
    int (*recordEvent)(void* event, void* stream);
    int (*queryEvent)(void* event, int* status);
    int (*elapsedTime)(float* milliseconds, void* start, void* end);
    int (*destroyEvent)(void* event);
    // A CANN without these cannot capture.
    int (*captureInfo)(void* stream, int* status, void** model);
    int (*exchangeCaptureMode)(int* mode);

    void resolveAll(void* library) {
        resolve(library, "aclrtGetCurrentContext", getContext);
        resolve(library, "aclrtSetCurrentContext", setContext);
        resolve(library, "aclrtGetDevice", getDevice);
        resolve(library, "aclrtCreateEventExWithFlag", createEvent);
        if (!createEvent) resolve(library, "aclrtCreateEventWithFlag", createEvent);
        resolve(library, "aclrtRecordEvent", recordEvent);
        resolve(library, "aclrtQueryEventStatus", queryEvent);
        resolve(library, "aclrtEventElapsedTime", elapsedTime);
        resolve(library, "aclrtDestroyEvent", destroyEvent);
        resolve(library, "aclmdlRICaptureGetInfo", captureInfo);
        resolve(library, "aclmdlRICaptureThreadExchangeMode", exchangeCaptureMode);
    }

    bool canTime() const {
        return getContext && setContext && createEvent && recordEvent && queryEvent &&
               elapsedTime && destroyEvent;
    }
};

const Api* g_api;

const Api* api() {
    return __atomic_load_n(&g_api, __ATOMIC_ACQUIRE);
}

void* eventOf(StreamMark mark) {
    return reinterpret_cast<void*>(mark);
}

bool load() {
    return findLibrary("libascendcl.so", g_api);
}

int32_t currentDevice() {
    int32_t device = -1;
    return api()->getDevice && api()->getDevice(&device) == 0 ? device : -1;
}

Capture capture(void* stream) {
    const Api* acl = api();
    if (!acl) return Capture::Unknown;
    // Each failure goes into CANN's log, and into the text of the job's next error.
    static int failure;
    int result = __atomic_load_n(&failure, __ATOMIC_RELAXED), status = 0;
    void* model = nullptr;
    if (acl->captureInfo && result == 0) result = acl->captureInfo(stream, &status, &model);
    if (result != 0) __atomic_store_n(&failure, result, __ATOMIC_RELAXED);
    if (result == kNotSupported) return Capture::None;
    if (!succeeded(result, "aclmdlRICaptureGetInfo")) return Capture::Unknown;
    return status == 0 ? Capture::None : Capture::Active;
}

// A context for each communicator, whose handle is learnt at its first mark.
DeviceContext* prepare(int32_t) {
    if (!api()->canTime()) {
        giveUpTiming("this version of CANN lacks the event functions");
        return nullptr;
    }
    void* memory = malloc(sizeof(DeviceContext));
    return memory ? new (memory) DeviceContext{&kAscend, nullptr} : nullptr;
}

// HCCL itself needs the stream's context to be current, so it is.
bool mark(DeviceContext& context, void* stream, StreamMark& made) {
    if (!context.handle &&
        !succeeded(api()->getContext(&context.handle), "aclrtGetCurrentContext")) {
        return false;
    }
    void* event = nullptr;
    if (!succeeded(api()->createEvent(&event, kTimeLine), "aclrtCreateEvent")) return false;
    made = reinterpret_cast<StreamMark>(event);
    if (succeeded(api()->recordEvent(event, stream), "aclrtRecordEvent")) return true;
    api()->destroyEvent(event);
    return false;
}

// Only the poller reads, so it is the poller's own context and capture mode that change.
bool enter(const Api& acl, const DeviceContext& context) {
    static thread_local void* entered;
    int mode = kRelaxedCapture;
    if (!entered && acl.exchangeCaptureMode) acl.exchangeCaptureMode(&mode);
    if (entered == context.handle) return true;
    entered = context.handle;
    return succeeded(acl.setContext(context.handle), "aclrtSetCurrentContext");
}

Progress read(DeviceContext& context, StreamMark mark, StreamMark first, int64_t& deviceNs) {
    const Api& acl = *api();
    int status = 0;
    if (!enter(acl, context) ||
        !succeeded(acl.queryEvent(eventOf(mark), &status), "aclrtQueryEventStatus")) {
        return Progress::Lost;
    }
    if (status != kComplete) return Progress::Pending;
    float milliseconds = 0;
    if (mark != first && !succeeded(acl.elapsedTime(&milliseconds, eventOf(first), eventOf(mark)),
                                    "aclrtEventElapsedTime")) {
        return Progress::Lost;
    }
    deviceNs = static_cast<int64_t>(milliseconds * 1e6);
    return Progress::Reached;
}

void release(DeviceContext&, StreamMark mark) {
    api()->destroyEvent(eventOf(mark));
}

}  // namespace

const Driver kAscend = {false, load, currentDevice, capture, prepare, mark, read, release};

}  // namespace pytracer

// Marks are ACL events. A timed one has no clock of its own: a pair gives a duration, and the time
// at which the first was reached is known only to within one poll.
#include <new>

#include "device/driver.h"
#include "device/event_pool.h"
#include "device/found_library.h"
#include "device/marks.h"

namespace pytracer {
namespace {

// Never ACL_EVENT_SYNC: those are few, and recording one can block.
constexpr uint32_t kStreamProgress = 0x2;
constexpr uint32_t kTimeLine = 0x8;
constexpr int kComplete = 1;
constexpr int kRelaxedCapture = 2;
constexpr int kNotSupported = 207000;

struct Api {
    int (*getContext)(void** context);
    int (*setContext)(void* context);
    int (*getDevice)(int32_t* device);
    int (*getPhysicalDevice)(int32_t device, int32_t* physical);
    int (*createReusableEvent)(void** event, uint32_t flags);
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
        resolve(library, "aclrtGetPhyDevIdByUserDevId", getPhysicalDevice);
        resolve(library, "aclrtCreateEventExWithFlag", createReusableEvent);
        resolve(library, "aclrtCreateEventWithFlag", createEvent);
        resolve(library, "aclrtRecordEvent", recordEvent);
        resolve(library, "aclrtQueryEventStatus", queryEvent);
        resolve(library, "aclrtEventElapsedTime", elapsedTime);
        resolve(library, "aclrtDestroyEvent", destroyEvent);
        resolve(library, "aclmdlRICaptureGetInfo", captureInfo);
        resolve(library, "aclmdlRICaptureThreadExchangeMode", exchangeCaptureMode);
    }

    // Making and destroying two events for every call is too dear for a default.
    bool canMark(bool timed) const {
        const bool creates = createReusableEvent || (timed && createEvent);
        return creates && getContext && setContext && recordEvent && queryEvent && elapsedTime &&
               destroyEvent;
    }
};

const Api* g_api;

const Api* api() {
    return __atomic_load_n(&g_api, __ATOMIC_ACQUIRE);
}

bool load() {
    return findLibrary("libascendcl.so", g_api);
}

int32_t currentDevice() {
    int32_t device = -1;
    return api()->getDevice && api()->getDevice(&device) == 0 ? device : -1;
}

// A container numbers its devices from 0, whatever the variable says.
void describeCard(int32_t device, Text& json) {
    describeVisibleDevices("ASCEND_RT_VISIBLE_DEVICES", json);
    int32_t physical = -1;
    if (api() && api()->getPhysicalDevice && api()->getPhysicalDevice(device, &physical) == 0) {
        json.add(",\"card\":").number(physical);
    }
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

// One for each communicator. It learns its context at its first mark.
class Events final : public DeviceContext {
  public:
    Events(const Api& acl, bool isTimed) : DeviceContext(isTimed, false), d_acl(acl) {}

    // HCCL itself needs the stream's context to be current. Any other is HCCL's to complain of.
    bool mark(void* stream, StreamMark& made) override {
        void* current = nullptr;
        if (d_acl.getContext(&current) != 0 || !current) return false;
        if (!d_handle) d_handle = current;
        if (d_handle != current) return false;
        return d_pool.take(made, [&](void** event) { return create(event); }) &&
               succeeded(d_acl.recordEvent(EventPool::eventOf(made), stream), "aclrtRecordEvent");
    }

    Progress read(StreamMark mark, StreamMark first, int64_t& deviceNs) override {
        void* event = EventPool::eventOf(mark);
        int status = 0;
        if (!enter() || !succeeded(d_acl.queryEvent(event, &status), "aclrtQueryEventStatus")) {
            return Progress::Lost;
        }
        if (status != kComplete) return Progress::Pending;
        float milliseconds = 0;
        if (timed && mark != first &&
            !succeeded(d_acl.elapsedTime(&milliseconds, EventPool::eventOf(first), event),
                       "aclrtEventElapsedTime")) {
            return Progress::Lost;
        }
        deviceNs = static_cast<int64_t>(milliseconds * 1e6);
        return Progress::Reached;
    }

    void release(StreamMark mark) override {
        if (d_acl.createReusableEvent) return d_pool.giveBack(mark);
        EventPool::destroy(mark, d_acl.destroyEvent);
    }

    void destroySpareMarks() override { d_pool.destroySpare(d_acl.destroyEvent); }

  private:
    bool create(void** event) const {
        const auto make = d_acl.createReusableEvent ? d_acl.createReusableEvent : d_acl.createEvent;
        return succeeded(make(event, timed ? kTimeLine : kStreamProgress), "aclrtCreateEvent");
    }

    // Only the poller reads, so it is the poller's own context and capture mode that change.
    bool enter() const {
        static thread_local const Events* entered;
        int mode = kRelaxedCapture;
        if (!entered && d_acl.exchangeCaptureMode) d_acl.exchangeCaptureMode(&mode);
        if (entered == this) return true;
        entered = this;
        return succeeded(d_acl.setContext(d_handle), "aclrtSetCurrentContext");
    }

    const Api& d_acl;
    void* d_handle = nullptr;
    EventPool d_pool;
};

DeviceContext* prepare(int32_t, bool timed) {
    void* memory = api()->canMark(timed) ? malloc(sizeof(Events)) : nullptr;
    return memory ? new (memory) Events(*api(), timed) : nullptr;
}

}  // namespace

const Driver kAscend = {load, currentDevice, describeCard, capture, prepare};

}  // namespace pytracer

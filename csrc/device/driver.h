// What device timing needs of a device's driver. Drivers are never loaded, only found.
#pragma once

#include <cstdint>

namespace pytracer {

struct Driver;

constexpr int32_t kCurrentDevice = -1;

// One device context's means of marking streams. Never freed.
struct DeviceContext {
    const Driver* driver;
    void* handle;
    int64_t clockOffsetNs = INT64_MIN;  // host time minus device time; only the poller's
};

enum class Capture { None, Active, Unknown };
enum class Progress { Pending, Reached, Lost };

// A point in a stream, in the driver's own terms.
using StreamMark = uint64_t;

struct Driver {
    bool readsWithoutCalls;  // reading a mark only loads memory, so it is safe at any time
    bool (*load)();          // false while the job has not loaded the driver
    int32_t (*currentDevice)();
    Capture (*capture)(void* stream);
    // It may allocate and compile, so it runs only at set-up.
    DeviceContext* (*prepare)(int32_t device);
    bool (*mark)(DeviceContext& context, void* stream, StreamMark& mark);
    // `deviceNs` is on any clock that `first`, the earlier mark of the pair, is on too.
    Progress (*read)(DeviceContext& context, StreamMark mark, StreamMark first, int64_t& deviceNs);
    void (*release)(DeviceContext& context, StreamMark mark);
};

extern const Driver kCuda;
extern const Driver kAscend;

}  // namespace pytracer

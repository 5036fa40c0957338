// What device marks need of a device's driver. Drivers are never loaded, only found.
#pragma once

#include <cstdint>

#include "recorder/text.h"

namespace pytracer {

constexpr int32_t kCurrentDevice = -1;

enum class Capture { None, Active, Unknown };
enum class Progress { Pending, Reached, Lost };

// A point in a stream, in the terms of the context that made it.
using StreamMark = uint64_t;

// One device context's means of marking streams. Never freed.
class DeviceContext {
  public:
    // For the job's threads, which it never makes wait.
    virtual bool mark(void* stream, StreamMark& made) = 0;

    // For the poller. If `timed`, `deviceNs` is on any clock that `first`, the earlier mark of the
    // pair, is on too.
    virtual Progress read(StreamMark mark, StreamMark first, int64_t& deviceNs) = 0;
    virtual void release(StreamMark mark) = 0;

    // For the thread that destroys its last communicator.
    virtual void destroySpareMarks() {}

    const bool timed;                   // its marks tell when they were reached, not only whether
    const bool readsWithoutCalls;       // reading a mark only loads memory, so it is always safe
    uint32_t communicators = 0;         // with none left, the job may reset the device
    int64_t clockOffsetNs = INT64_MIN;  // host time minus device time; only the poller's

  protected:
    DeviceContext(bool isTimed, bool onlyLoads) : timed(isTimed), readsWithoutCalls(onlyLoads) {}
    ~DeviceContext() = default;
};

struct Driver {
    bool (*load)();  // false while the job has not loaded the driver
    int32_t (*currentDevice)();
    // Adds the keys of a "group" event that say which physical card a device is.
    void (*describeCard)(int32_t device, Text& json);
    Capture (*capture)(void* stream);
    // It may allocate and compile, so it runs only at set-up. `timed` is a wish.
    DeviceContext* (*prepare)(int32_t device, bool timed);
};

extern const Driver kCuda;
extern const Driver kAscend;

}  // namespace pytracer

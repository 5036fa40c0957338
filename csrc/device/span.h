// Two marks around the calls that one launch puts on one stream.
#pragma once

#include "intercept/communicator.h"
#include "recorder/record.h"

namespace pytracer {

struct MarkedCall {
    uint64_t id;  // 0 once nothing more is to be said of it
    const Communicator* communicator;
};

// Its calls follow it in memory.
struct Span {
    DeviceContext* context;
    void* stream;
    int32_t thread;
    int64_t unreachedNs;  // the last time at which its next mark is known not to have been reached
    StreamMark marks[2] = {};
    uint32_t queued = 0;
    uint32_t reached = 0;
    uint32_t callCount = 0;
    int64_t beganNs = 0;
    int64_t beganOnDeviceNs = 0;
    Span* next = nullptr;

    MarkedCall* begin() { return reinterpret_cast<MarkedCall*>(this + 1); }
    MarkedCall* end() { return begin() + callCount; }
    Flag flag() const { return context->timed ? kDeviceTimed : kDeviceMarked; }
};

}  // namespace pytracer

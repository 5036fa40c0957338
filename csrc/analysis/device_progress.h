// What one rank's device is known to have reached and finished.
#pragma once

#include <optional>

#include "analysis/call_table.h"

namespace pytracer {

// The latest that torch's watchdog said of a group.
struct WatchdogStatus {
    int64_t group, queued, finished, timeNs;
};

// A torch call has the facts of the library calls that it caused.
struct OnDevice {
    bool isKnown;  // no end then means that it had not finished
    int64_t queuedNs;
    int64_t beganNs;  // -1 if it may have begun
    int64_t endedNs, failedNs;
    int64_t failedCall;  // the id that has the error's text

    bool isUnfinished() const { return isKnown && !endedNs && !failedCall; }
};

// Of a device that has calls left.
struct Standstill {
    int64_t answeredNs;  // the latest time at which it is seen to begin or end one
    int64_t movedNs;     // that, or when the oldest of those left was queued
};

std::vector<OnDevice> readMarks(const CallTable& calls);
std::vector<OnDevice> readWatchdog(const CallTable& calls, const std::vector<WatchdogStatus>& said);
std::optional<Standstill> standstillOf(const std::vector<OnDevice>& device);

}  // namespace pytracer

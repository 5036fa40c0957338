// How each of one rank's calls ended, and which did not end well.
#pragma once

#include <map>

#include "analysis/device_progress.h"

namespace pytracer {

// What the calls alone do not show. It is `Context` in pytracer/analysis/model/calls/survey.py,
// whose _PLAIN has these defaults.
struct Context {
    int64_t pastThrough = 0;
    uint16_t pastFlags = 0;
    std::vector<int64_t> pastWaits;
    size_t timedRows = SIZE_MAX;
    bool seesLife = true;
    bool trustsPoller = true;
    std::vector<WatchdogStatus> watchdog;
};

// Of a call that peers must match.
struct Outcome {
    size_t row;
    int64_t doneNs;      // or 0
    int64_t failedCall;  // the id that has the error's text, or 0
    bool isWatched;      // no end then means that it had not finished
    bool failedForGood;

    bool endedWell() const { return doneNs > 0 && !failedCall; }
};

struct Pending {
    Outcome outcome;
    bool isInside;         // the call has not returned
    bool endsBackward;     // only calls of backward() follow it
    int64_t threadWentNs;  // when its thread last issued a call
    std::optional<OnDevice> device;
    int64_t movedNs;  // when the device began it, or else ended the latest before it
};

class Progress {
  public:
    Progress(const CallTable& calls, const Context& context);

    // Up to the first failure: the rest is only clean-up. What is left after this is small.
    std::vector<Outcome> takeOutcomes() { return std::move(d_outcomes); }

    // The oldest unfinished calls, and every one that the rank is blocked in.
    std::vector<Pending> pending;
    std::optional<Outcome> firstFailure;
    std::optional<Standstill> standstill;
    std::map<int32_t, int64_t> lastIssuedByThread;  // filled only if something is pending
    uint16_t flagsSeen;
    size_t unsummed = 0;  // outcomes that the past's sums do not count
    int64_t activeNs = 0, usualWaitNs = 0;
    bool isEndUnknown = false;  // of its last call

  private:
    void readDevice(const CallTable& calls, const Context& context);
    void stopAtFirstFailure(const CallTable& calls);
    void measure(const CallTable& calls, const Context& context);
    std::vector<Outcome> unfinished(const CallTable& calls, bool seesLife) const;
    std::vector<Outcome> mostTelling(const CallTable& calls, bool seesLife) const;
    void describe(const CallTable& calls, bool seesLife, const std::vector<Outcome>& chosen);
    bool isOnDevice(size_t row) const { return !d_device.empty() && d_device[row].isKnown; }

    std::vector<Outcome> d_outcomes;
    std::vector<OnDevice> d_device;  // by row, or empty
};

}  // namespace pytracer

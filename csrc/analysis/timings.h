// When one rank's calls began and ended, and how long it worked between them.
#pragma once

#include "analysis/by_group.h"
#include "analysis/call_table.h"

namespace pytracer {

// A call that ended well. It is `Timings` in pytracer/analysis/model/timing/timings.py.
struct Timing {
    int64_t row;
    int64_t beganNs, endedNs;
    int64_t blockedNs;
    int64_t releasedNs;  // when the rank went on: later than the end, if it waited only then
    int64_t workedNs;    // a running total of its time outside calls, when it began to wait
    bool synchronises;   // it holds all members until the last has come
};

// A member at one of its group's sampled positions. It is SAMPLE in samples.py beside that.
struct Sample {
    int64_t beganNs;  // 0 if it has no record there
    int64_t endedNs;
    float workedNs, waitedNs;  // since the group's previous synchronising call
};

class Timings {
  public:
    // Of the rows from `first` on.
    Timings(const CallTable& calls, size_t first);

    // The position of each of the group's synchronising calls, and when it released the rank.
    std::vector<std::array<int64_t, 2>> meetings(int64_t group) const;
    // Nothing if the group has no synchronising call.
    std::vector<Sample> sample(int64_t group, const int64_t* positions, size_t count) const;

    std::vector<Timing> timed;  // in order of issue

  private:
    struct Meeting {
        int64_t position;
        size_t index;  // in `timed`
    };

    void addUpWork();

    ByGroup<std::vector<Meeting>> d_meetings;
};

}  // namespace pytracer

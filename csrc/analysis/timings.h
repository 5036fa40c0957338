// When one rank's calls began and ended, and how long it worked between them.
#pragma once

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

class Timings {
  public:
    // Of the rows from `first` on.
    Timings(const CallTable& calls, size_t first);

    std::vector<Timing> timed;  // in order of issue

  private:
    void addUpWork();
};

}  // namespace pytracer

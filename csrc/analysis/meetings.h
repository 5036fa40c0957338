// One rank's times at the calls that hold all members until the last has come, by group.
#pragma once

#include <map>

#include "analysis/call_table.h"
#include "analysis/shared_numbers.h"

namespace pytracer {

// A member at one position. It is SAMPLE in pytracer/analysis/model/timing/samples.py.
struct Sample {
    int64_t beganNs;  // 0 if it has no record there
    int64_t endedNs;
    float workedNs, waitedNs;  // since the group's previous synchronising call
};

class Meetings {
  public:
    struct OfGroup {
        SharedNumbers positions;
        std::vector<Sample> samples;
    };

    // Of the rows from `first` on.
    Meetings(const CallTable& calls, size_t first);

    // Both give nothing if the group has no synchronising call.
    const OfGroup* of(int64_t group) const;
    std::vector<Sample> sample(int64_t group, const int64_t* wanted, size_t count) const;

  private:
    std::map<int64_t, OfGroup> d_groups;
};

}  // namespace pytracer

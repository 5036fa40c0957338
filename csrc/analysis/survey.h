// All that aligning needs of one rank's calls. It depends on no other rank, so any thread can take
// it.
#pragma once

#include "analysis/progress.h"
#include "analysis/timings.h"

namespace pytracer {

using Spans = std::vector<std::pair<int64_t, int64_t>>;

// A rank's calls in one group.
struct Part {
    size_t lastRow;
    std::vector<int64_t> positions, signatures;  // of its collectives, ascending and each once
    std::vector<int64_t> messageRows, exchangeRows;
    Spans spans;           // each unbroken run of positions
    int64_t finished = 0;  // the last position that ended well
};

struct Survey {
    Survey(std::shared_ptr<CallTable> table, const Context& context);

    const std::shared_ptr<CallTable> calls;
    const Progress progress;
    const Timings timings;
    std::map<int32_t, Part> parts;  // by group
};

}  // namespace pytracer

// All that aligning needs of one rank's calls. It depends on no other rank, so any thread can take
// it.
#pragma once

#include "analysis/meetings.h"
#include "analysis/progress.h"

namespace pytracer {

using Spans = std::vector<std::pair<int64_t, int64_t>>;

// A rank's calls in one group.
struct Part {
    int64_t issuedNs;  // of the last
    int32_t thread;
    SharedNumbers positions, signatures;  // of its collectives, ascending and each once
    std::vector<int64_t> messageRows, exchangeRows;
    Spans spans;           // each unbroken run of positions
    int64_t finished = 0;  // the last position that ended well
};

struct Survey {
    Survey(std::shared_ptr<CallTable> table, const Context& context);

    size_t bytes() const;  // roughly, and without what it shares

    // Those that its rows point to: only the pending ones, unless it has messages or exchanges.
    std::shared_ptr<CallTable> calls;
    Progress progress;
    const Meetings meetings;
    std::map<int32_t, Part> parts;  // by group

  private:
    void keepOnlyPending();
};

}  // namespace pytracer

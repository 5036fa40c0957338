#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace pytracer {

// As many as LONGEST_WAITS in pytracer/trace/past.py.
struct LongestWaits {
    std::array<int64_t, 3> longest{};  // the least first

    void add(int64_t lastedNs) {
        if (lastedNs <= longest[0]) return;
        longest[0] = lastedNs;
        std::sort(longest.begin(), longest.end());
    }
};

}  // namespace pytracer

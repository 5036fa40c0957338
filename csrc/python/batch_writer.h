// Encodes one Arrow record batch of a trace, with its checksum. pyarrow takes ten times as long to
// assemble the 27 arrays, and a collector does that for every rank every second.
#pragma once

#include <string>

#include "analysis/call_table.h"

namespace pytracer {

struct EventRow {
    std::string_view name;
    int64_t timeNs;
    std::string_view detail;
};

// The events come first. Throws std::length_error beyond what Arrow's 32-bit offsets can hold.
std::string encodeBatch(const CallTable& calls, const std::vector<EventRow>& events);

}  // namespace pytracer

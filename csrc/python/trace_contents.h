// The two passes over a trace file: its events, which stay in memory, and its calls, which do not.
#pragma once

#include <map>

#include "analysis/call_table.h"
#include "python/sketch.h"

namespace pytracer {

// Positions in pytracer/trace/schema.py's ROW.
constexpr size_t kCallColumn = 0, kIssuedColumn = 5, kDoneColumn = 9;

// The events of one name.
struct Series {
    std::string texts;  // end to end
    std::vector<size_t> ends;
    std::vector<int64_t> timesAndPlaces;
    int64_t latestNs = INT64_MIN;
};

struct Outline {
    std::map<std::string, Series, std::less<>> events;
    int64_t eventCount = 0;
    size_t batches = 0;
    bool hasCalls = false;
    int64_t lastCallNs = 0;
    std::optional<SketchTexts> sketch;
};

// Whether they are as many and as wide as a CallTable's, which the functions below need.
bool hasCallColumns(const ArrowStream& stream);

// `eventsBefore` is how many events the stream has skipped.
Outline readOutline(FileWindow& file, ArrowStream& stream, bool sketches, int64_t eventsBefore);

// Tells a file from one that has replaced it, even under the same inode, as every second one is.
// Its start has the checksum of its first batch.
uint64_t identityOf(FileWindow& file, uint64_t wholeBytes);

// The last row of each call in the batches from `start` on. Throws Malformed.
std::shared_ptr<CallTable> readCalls(FileWindow& file, uint64_t start);

}  // namespace pytracer

// The two passes over a trace file: its events, which stay in memory, and its calls, which do not.
#pragma once

#include "python/sketch.h"

namespace pytracer {

// Positions in pytracer/trace/schema.py's ROW.
constexpr size_t kCallColumn = 0, kIssuedColumn = 5, kDoneColumn = 9;

struct StoredEvent {
    std::string name;
    int64_t timeNs;
    std::string detail;
};

struct Outline {
    std::vector<StoredEvent> events;
    size_t batches = 0;
    int64_t lastCallNs = 0;
    std::optional<SketchTexts> sketch;
};

Outline readOutline(FileWindow& file, ArrowStream& stream, bool sketches);

struct SplitTable {
    std::vector<int64_t> starts, ends, values;
};

// The last row of each call, in order of issue. `file` must hold all its bytes in its window.
class LatestRows {
  public:
    LatestRows(FileWindow& file, ArrowStream& stream);

    size_t count() const { return d_count; }
    void copyColumn(size_t column, size_t width, char* out) const;
    SplitTable splits() const;

  private:
    struct Run {
        size_t batch, from, to, length;
    };

    template <typename Visit>
    void forEachCall(Visit visit) const;
    std::string_view bytes(const Extent& extent) const {
        return d_file.read(extent.offset, extent.length);
    }

    FileWindow& d_file;
    std::vector<Batch> d_batches;
    std::vector<Run> d_runs;  // in file order, so that later rows overwrite earlier ones
    size_t d_count;
};

}  // namespace pytracer

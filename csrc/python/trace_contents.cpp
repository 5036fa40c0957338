#include "python/trace_contents.h"

#include <algorithm>

#include "python/checksum.h"

namespace pytracer {
namespace {

constexpr uint64_t kIdentifyingBytes = 12 << 10;
constexpr uint64_t kLastRows = 256;  // where the latest time is looked for

struct Range {
    uint64_t start, length;
};

Range rangeOfRow(std::string_view offsets, uint64_t row) {
    const uint64_t start = valueAt<uint32_t>(offsets, 4 * row);
    const uint64_t end = valueAt<uint32_t>(offsets, 4 * row + 4);
    if (end < start) throw Malformed();
    return {start, end - start};
}

std::string_view textOfRow(FileWindow& file, const Ragged& column, uint64_t row) {
    const Range range = rangeOfRow(file.read(column.offsets.offset + 4 * row, 8), 0);
    if (range.start + range.length > column.values.length) throw Malformed();
    return file.read(column.values.offset + range.start, range.length);
}

// Returns how many there are. Our own batches begin with theirs, but another program's need not.
size_t appendEvents(FileWindow& file, const Batch& batch, Outline& outline) {
    if (batch.event.values.length == 0 || batch.rows == 0) return 0;
    const std::string_view offsets = file.read(batch.event.offsets.offset, 4 * (batch.rows + 1));
    const uint32_t last = valueAt<uint32_t>(offsets, 4 * batch.rows);
    std::vector<uint64_t> rows;
    for (uint64_t row = 0; row < batch.rows && valueAt<uint32_t>(offsets, 4 * row) != last; ++row) {
        if (rangeOfRow(offsets, row).length) rows.push_back(row);
    }
    if (!rows.empty()) file.read(batch.body.offset, batch.body.length);  // once, for all of them
    for (uint64_t row : rows) {
        const std::string_view name = textOfRow(file, batch.event, row);
        const std::string_view text = textOfRow(file, batch.detail, row);
        const uint64_t place = batch.columns[kIssuedColumn].offset + 8 * row;
        const auto timeNs = valueAt<int64_t>(file.read(place, 8), 0);
        auto found = outline.events.find(name);
        if (found == outline.events.end()) found = outline.events.emplace(name, Series()).first;
        Series& series = found->second;
        series.ends.push_back(series.texts.append(text).size());
        series.timesAndPlaces.insert(series.timesAndPlaces.end(), {timeNs, outline.eventCount++});
        series.latestNs = std::max(series.latestNs, timeNs);
    }
    return rows.size();
}

int64_t latestTime(FileWindow& file, const Batch& batch) {
    const uint64_t rows = std::min(batch.rows, kLastRows);
    int64_t latest = 0;
    for (size_t column : {kIssuedColumn, kDoneColumn}) {
        const auto times =
            file.read(batch.columns[column].offset + 8 * (batch.rows - rows), 8 * rows);
        for (uint64_t row = 0; row < rows; ++row) {
            latest = std::max(latest, valueAt<int64_t>(times, 8 * row));
        }
    }
    return latest;
}

// `file` must hold all the batches' bytes in its window.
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

template <typename Visit>
void LatestRows::forEachCall(Visit visit) const {
    for (size_t batch = 0; batch < d_batches.size(); ++batch) {
        const std::string_view ids = bytes(d_batches[batch].columns[kCallColumn]);
        for (size_t row = 0; row < d_batches[batch].rows; ++row) {
            if (const auto id = valueAt<int64_t>(ids, 8 * row)) visit(batch, row, id);  // events: 0
        }
    }
}

LatestRows::LatestRows(FileWindow& file, ArrowStream& stream) : d_file(file) {
    for (Batch batch; stream.next(batch);) d_batches.push_back(std::move(batch));

    std::vector<int64_t> ids, late;
    size_t rows = 0;
    for (const Batch& batch : d_batches) rows += batch.rows;
    ids.reserve(rows);
    forEachCall([&](size_t, size_t, int64_t id) {
        (ids.empty() || id > ids.back() ? ids : late).push_back(id);
    });
    if (!late.empty()) {
        std::sort(late.begin(), late.end());
        const auto middle = ids.insert(ids.end(), late.begin(), late.end());
        std::inplace_merge(ids.begin(), middle, ids.end());
        ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
    }
    d_count = ids.size();

    Run run{};
    forEachCall([&](size_t batch, size_t row, int64_t id) {
        size_t to = run.to + run.length;
        const bool follows = to < ids.size() && ids[to] == id;
        if (!follows || run.batch != batch || run.from + run.length != row) {
            if (!follows) to = std::lower_bound(ids.begin(), ids.end(), id) - ids.begin();
            if (run.length) d_runs.push_back(run);
            run = {batch, row, to, 0};
        }
        ++run.length;
    });
    if (run.length) d_runs.push_back(run);
}

void LatestRows::copyColumn(size_t column, size_t width, char* out) const {
    for (const Run& run : d_runs) {
        const char* values = bytes(d_batches[run.batch].columns[column]).data();
        std::copy_n(values + run.from * width, run.length * width, out + run.to * width);
    }
}

SplitTable LatestRows::splits() const {
    SplitTable table;
    std::vector<int64_t> bases;
    for (const Batch& batch : d_batches) {
        const std::string_view values = bytes(batch.splits.values);
        bases.push_back(table.values.size());
        if (values.size() < 8) continue;
        table.values.resize(bases.back() + values.size() / 8);
        memcpy(&table.values[bases.back()], values.data(), values.size() / 8 * 8);
    }
    if (table.values.empty()) return table;
    table.starts.resize(d_count);
    table.ends.resize(d_count);
    try {
        for (const Run& run : d_runs) {
            const Ragged& column = d_batches[run.batch].splits;
            const std::string_view offsets = bytes(column.offsets);
            for (size_t i = 0; i < run.length; ++i) {
                const Range range = rangeOfRow(offsets, run.from + i);
                if (range.start + range.length > column.values.length / 8) throw Malformed();
                table.starts[run.to + i] = bases[run.batch] + range.start;
                table.ends[run.to + i] = table.starts[run.to + i] + range.length;
            }
        }
    } catch (const Malformed&) {
        return {};  // the other columns are still of use
    }
    return table;
}

}  // namespace

bool hasCallColumns(const ArrowStream& stream) {
    const auto& widths = CallTable::kWidths;
    return std::equal(widths.begin(), widths.end(), stream.widths().begin(), stream.widths().end());
}

Outline readOutline(FileWindow& file, ArrowStream& stream, bool sketches, int64_t eventsBefore) {
    Outline outline;
    outline.eventCount = eventsBefore;
    Sketch sketch(sketches ? file.size() : 0);
    Batch batch{}, lastWithCalls{};
    for (uint64_t start = 0; stream.next(batch); start = stream.wholeBytes()) {
        ++outline.batches;
        if (!outline.events.count("past")) sketch.add(file, batch, start);  // else it has its sums
        if (appendEvents(file, batch, outline) < batch.rows) std::swap(batch, lastWithCalls);
    }
    outline.hasCalls = lastWithCalls.rows > 0;
    if (outline.hasCalls) outline.lastCallNs = latestTime(file, lastWithCalls);
    outline.sketch = sketch.finish();
    return outline;
}

uint64_t identityOf(FileWindow& file, uint64_t wholeBytes) {
    return file.inode() + sumOf(file.read(0, std::min(wholeBytes, kIdentifyingBytes)));
}

std::shared_ptr<CallTable> readCalls(FileWindow& file, uint64_t start) {
    ArrowStream stream(file, false);
    if (!hasCallColumns(stream)) throw Malformed();
    const auto& widths = CallTable::kWidths;
    stream.skipTo(start);
    file.read(start, file.size() - start);
    const LatestRows rows(file, stream);
    auto table = std::make_shared<CallTable>(rows.count());
    for (size_t i = 0; i < widths.size(); ++i) rows.copyColumn(i, widths[i], table->column(i));
    table->dropUnknownCodes();
    table->splits = rows.splits();
    return table;
}

}  // namespace pytracer

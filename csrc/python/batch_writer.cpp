#include "python/batch_writer.h"

#include "python/checksum.h"
#include "python/trace_contents.h"

namespace pytracer {
namespace {

constexpr uint32_t kNodes = CallTable::kWidths.size() + 4;  // and a list, its items and two texts
constexpr uint32_t kBuffers = 2 * kNodes + 2;

// A FlatBuffers `Message` that holds a `RecordBatch`. Every batch has the same shape. A reference
// counts from its own place, and a directory gives its size, its table's, and each field's place.
struct Description {
    uint32_t root = offsetof(Description, toMessageDirectory);
    uint16_t messageDirectory[6] = {12, 24, 16, 18, 4, 8};
    int32_t toMessageDirectory = sizeof messageDirectory;
    uint32_t toBatch = offsetof(Description, toBatchDirectory) - offsetof(Description, toBatch);
    uint64_t bodyLength = 0;
    uint16_t version = 4;  // V5
    uint8_t kind = 3, unused[9] = {};
    uint16_t batchDirectory[6] = {10, 20, 8, 4, 16};
    int32_t toBatchDirectory = sizeof batchDirectory;
    uint32_t toNodes = offsetof(Description, nodeCount) - offsetof(Description, toNodes);
    uint64_t rows = 0;
    uint32_t toBuffers = offsetof(Description, bufferCount) - offsetof(Description, toBuffers);
    uint32_t nodeCount = kNodes;
    struct {
        uint64_t length, nulls;
    } nodes[kNodes] = {};
    uint32_t padding = 0, bufferCount = kBuffers;
    Extent buffers[kBuffers] = {};
};

static_assert(std::has_unique_object_representations_v<Description>, "no byte is left to chance");

struct Head {
    uint32_t continuation = 0xffffffff, length = sizeof(Description) + kChecksumBytes;
    Description description;
    char marker[kChecksumMarker.size()] = {};
    uint64_t checksum = 0;
};

class BatchWriter {
  public:
    BatchWriter(size_t rows, size_t likelyBytes) : d_rows(d_head.description.rows = rows) {
        d_bytes.reserve(sizeof d_head + likelyBytes);
        d_bytes.resize(sizeof d_head);
    }

    // Its first rows are the only ones that are not null.
    void beginArray(size_t length, size_t valid) {
        d_head.description.nodes[d_nodes++] = {length, length - valid};
        if (valid < length) {
            d_bytes.append(valid / 8, '\xff').push_back((1 << valid % 8) - 1);
            d_bytes.append(length / 8 - valid / 8, '\0');
        }
        endBuffer();
    }

    void append(const void* bytes, size_t count) {
        if (count) d_bytes.append(static_cast<const char*>(bytes), count);
    }
    void appendZeros(size_t count) { d_bytes.append(count, '\0'); }

    void endBuffer() {
        d_head.description.buffers[d_buffers++] = {d_start - sizeof d_head,
                                                   d_bytes.size() - d_start};
        d_start = d_bytes.append(-d_bytes.size() % 8, '\0').size();
    }

    // A whole buffer of them, for rows with these lengths.
    template <typename Length>
    size_t writeOffsets(Length lengthOf) {
        std::vector<int32_t> offsets(d_rows + 1);
        size_t total = 0;
        for (size_t row = 0; row < d_rows; ++row) offsets[row + 1] = total += lengthOf(row);
        if (total > INT32_MAX) throw std::length_error("too much for one batch");
        append(offsets.data(), offsets.size() * sizeof(int32_t));
        endBuffer();
        return total;
    }

    std::string finish() {
        const std::string_view body = std::string_view(d_bytes).substr(sizeof d_head);
        const auto* description = reinterpret_cast<const char*>(&d_head.description);
        d_head.description.bodyLength = body.size();
        d_head.checksum = checksumOf({description, sizeof(Description)}, body);
        kChecksumMarker.copy(d_head.marker, sizeof d_head.marker);
        memcpy(d_bytes.data(), &d_head, sizeof d_head);
        return std::move(d_bytes);
    }

  private:
    Head d_head;
    const size_t d_rows;
    std::string d_bytes;
    size_t d_nodes = 0, d_buffers = 0, d_start = sizeof(Head);
};

void writeSplits(BatchWriter& writer, const CallTable& calls, size_t eventCount) {
    const SplitTable& splits = calls.splits;
    writer.beginArray(eventCount + calls.count, eventCount + calls.count);
    const size_t total = writer.writeOffsets([&](size_t row) {
        if (row < eventCount || splits.values.empty()) return int64_t{0};
        return splits.ends[row - eventCount] - splits.starts[row - eventCount];
    });
    writer.beginArray(total, total);
    for (size_t row = 0; total && row < calls.count; ++row) {
        const size_t count = splits.ends[row] - splits.starts[row];
        writer.append(splits.values.data() + splits.starts[row], count * sizeof(int64_t));
    }
    writer.endBuffer();
}

}  // namespace

std::string encodeBatch(const CallTable& calls, const std::vector<EventRow>& events) {
    const size_t rows = events.size() + calls.count;
    BatchWriter writer(rows, calls.bytes() + 16 * calls.count + 1024 * (events.size() + 1));
    for (size_t column = 0; column < CallTable::kWidths.size(); ++column) {
        writer.beginArray(rows, rows);
        if (column == kIssuedColumn) {
            for (const EventRow& event : events) writer.append(&event.timeNs, sizeof event.timeNs);
        } else {
            writer.appendZeros(events.size() * CallTable::kWidths[column]);
        }
        writer.append(calls.column(column), calls.count * CallTable::kWidths[column]);
        writer.endBuffer();
    }
    writeSplits(writer, calls, events.size());
    for (auto text : {&EventRow::name, &EventRow::detail}) {
        writer.beginArray(rows, events.size());
        writer.writeOffsets(
            [&](size_t row) { return row < events.size() ? (events[row].*text).size() : 0; });
        for (const EventRow& event : events)
            writer.append((event.*text).data(), (event.*text).size());
        writer.endBuffer();
    }
    return writer.finish();
}

}  // namespace pytracer

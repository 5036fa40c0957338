#include "python/sketch.h"

#include <algorithm>
#include <array>
#include <map>

namespace pytracer {
namespace {

constexpr uint64_t kLeastFileBytes = 3 << 20, kMostFileBytes = 1 << 30, kLeastRowBytes = 140;
constexpr uint64_t kBlockRows = 512, kRecentBlocks = 6, kMostBatchRows = 1 << 15;
constexpr size_t kFamilyRows = 64;  // how far back a library call's torch call may lie
constexpr int64_t kFinestStride = 256, kDigestsPerDoubling = 4;

// Positions in pytracer/trace/schema.py's ROW, and values of pytracer/trace/vocabulary.py.
enum Column { kId, kParent, kSeq, kCountIn, kCountOut, kIssued, kDone = 9, kDeviceEnded = 11 };
enum NarrowColumn { kGroupId = 12, kPeer, kLabelId = 17, kError, kFlagBits, kLayer, kOp, kDtype };
constexpr size_t kReduceOp = 23;
enum OpCode { kAllReduce = 1, kBroadcast, kReduce, kAllGather, kReduceScatter, kAllToAll };
enum LaterOpCode { kGather = 7, kScatter, kLastCollective = 11, kLastMessage = 13, kStep = 16 };
constexpr uint16_t kWatchedBit = 16, kRejectedBit = 32, kMarkBits = 64 | 128;
constexpr int8_t kNcclLayer = 1;

class Rows {
  public:
    Rows(std::string_view body, const Batch& batch) : d_body(body.data()), d_batch(batch) {}

    template <typename T>
    T at(size_t column, size_t row) const {
        T value;
        const uint64_t offset = d_batch.columns[column].offset - d_batch.body.offset;
        memcpy(&value, d_body + offset + row * sizeof value, sizeof value);
        return value;
    }

  private:
    const char* d_body;
    const Batch& d_batch;
};

// `signatures` and `mixed` of pytracer/trace, for a call without splits that is not counted in
// bytes.
uint64_t digestOf(const Rows& rows, size_t row, int64_t op) {
    const bool byInput =
        (op >= kAllReduce && op <= kReduce) || op == kReduceScatter || op == kGather;
    const bool byOutput = op == kAllGather || op == kScatter;
    const uint64_t count = byInput    ? rows.at<int64_t>(kCountIn, row)
                           : byOutput ? rows.at<int64_t>(kCountOut, row)
                                      : 0;
    const uint64_t codes = op << 16 | rows.at<uint8_t>(kDtype, row) << 8 |
                           rows.at<uint8_t>(kReduceOp, row) |
                           static_cast<uint64_t>(rows.at<int32_t>(kPeer, row)) << 32;
    const int64_t mark =
        count * 0x2545F4914F6CDD1D + codes * 0x5851F42D4C957F2D +
        static_cast<uint64_t>(rows.at<int32_t>(kLabelId, row)) * 0x369DEA0F31A53F85;
    const int64_t mixed = (mark ^ mark >> 31) * (2 * rows.at<uint64_t>(kSeq, row) + 1);
    return mixed ^ mixed >> 29;
}

std::string list(std::initializer_list<int64_t> numbers) {
    std::string text;
    for (int64_t number : numbers) text.append(text.empty() ? "" : ",") += std::to_string(number);
    return text;
}

void append(std::string& items, const std::string& item) {
    items.append(items.empty() ? "" : ",") += item;
}

struct GroupSums {
    int64_t through = 0;
    uint64_t total = 0;
    std::vector<std::pair<int64_t, int64_t>> digests;
    size_t lastBlock = 0;
    int64_t firstInBlock = 0;

    std::string json(int32_t group) const {
        std::string kept;
        for (const auto& [position, digest] : digests) {
            if ((position & -position) >= (through - position) / (2 * kDigestsPerDoubling)) {
                append(kept, "[" + list({position, digest}) + "]");
            }
        }
        return "[" + list({group, through, static_cast<int64_t>(total), 0}) + ",[" + kept + "]]";
    }
};

struct LongestWaits {
    std::array<int64_t, 3> longest{};  // the least first

    void add(int64_t endNs, int64_t beginNs) {
        const int64_t lasted = static_cast<uint64_t>(endNs) - beginNs;
        if (lasted <= longest[0]) return;
        longest[0] = lasted;
        std::sort(longest.begin(), longest.end());
    }
};

}  // namespace

Sketch::Sketch(uint64_t fileBytes)
    : d_isPossible(fileBytes >= kLeastFileBytes && fileBytes <= kMostFileBytes) {
    if (d_isPossible) d_entries.reserve(fileBytes / kLeastRowBytes);
}

void Sketch::add(FileWindow& file, const Batch& batch, uint64_t start) {
    d_isPossible &= batch.splits.values.length == 0 && batch.rows <= kMostBatchRows;
    if (!d_isPossible) return;
    const Rows rows(file.read(batch.body.offset, batch.body.length), batch);
    for (size_t row = 0; row < batch.rows && d_isPossible; ++row) {
        Entry entry{};
        if (!(entry.id = rows.at<int64_t>(kId, row))) continue;  // an event
        const int64_t op = rows.at<uint8_t>(kOp, row);
        entry.flags = rows.at<uint16_t>(kFlagBits, row);
        entry.holdsPosition = op <= kLastMessage && !(entry.flags & kRejectedBit) &&
                              rows.at<int64_t>(kParent, row) == 0;
        entry.issuedNs = rows.at<int64_t>(kIssued, row);
        const bool isMarked = entry.flags & kMarkBits;
        entry.endedNs = rows.at<int64_t>(isMarked ? kDeviceEnded : kDone, row);
        entry.isNotable = rows.at<int32_t>(kError, row) ||
                          (!entry.endedNs && (isMarked || entry.flags & kWatchedBit));
        entry.group = rows.at<int32_t>(kGroupId, row);
        entry.seq = op == kStep ? -1 : 0;
        if (entry.holdsPosition) {
            const bool isInBytes = rows.at<int8_t>(kLayer, row) == kNcclLayer &&
                                   (op == kAllGather || op == kBroadcast);
            d_isPossible = op <= kLastCollective && op != kAllToAll && !isInBytes;
            entry.seq = std::max<int64_t>(rows.at<int64_t>(kSeq, row), 0);
            entry.digest = digestOf(rows, row, op);
        }
        put(entry, start, batch.body.offset + batch.body.length);
    }
}

void Sketch::put(const Entry& entry, uint64_t start, uint64_t end) {
    size_t at = d_entries.size();
    if (d_entries.empty() || entry.id > d_entries.back().id) {
        if (at % kBlockRows == 0) d_places.push_back({start, end});
        d_entries.push_back(entry);
    } else {
        const auto isBefore = [](const Entry& known, int64_t id) { return known.id < id; };
        at = std::lower_bound(d_entries.begin(), d_entries.end(), entry.id, isBefore) -
             d_entries.begin();
        d_isPossible &= d_entries[at].id == entry.id;
        d_entries[at] = entry;
    }
    d_places[at / kBlockRows].end = end;
}

std::optional<SketchTexts> Sketch::finish() const {
    if (!d_isPossible || d_places.size() < 2 * (kRecentBlocks + 1)) return std::nullopt;
    const size_t old = d_places.size() - 1 - kRecentBlocks;
    std::vector<bool> isNeeded(d_places.size());
    std::fill(isNeeded.begin() + old, isNeeded.end(), true);
    isNeeded[0] = true;
    std::vector<std::string> positions(d_places.size());
    std::map<int32_t, GroupSums> groups;
    auto current = groups.end();
    LongestWaits ended, unended;
    int64_t calls = 0, flags = 0, deviceFreeNs = 0, openSinceNs = 0;
    size_t lastStep = 0;
    for (size_t block = 0; block < old; ++block) {
        for (size_t at = block * kBlockRows; at < (block + 1) * kBlockRows; ++at) {
            const Entry& entry = d_entries[at];
            flags |= entry.flags;
            if (entry.isNotable)
                isNeeded[block] = isNeeded[(at - std::min(at, kFamilyRows)) / kBlockRows] = true;
            if (entry.seq < 0) lastStep = block;
            if (entry.flags & kMarkBits) {
                ended.add(entry.endedNs, std::max(entry.issuedNs, deviceFreeNs));
                deviceFreeNs = std::max(deviceFreeNs, entry.endedNs);
            } else if (entry.holdsPosition) {
                if (openSinceNs) unended.add(entry.issuedNs, openSinceNs);
                if (entry.endedNs) ended.add(entry.endedNs, entry.issuedNs);
                openSinceNs = entry.endedNs ? 0 : entry.issuedNs;
            }
            calls += entry.holdsPosition;
            if (entry.seq <= 0) continue;
            if (current == groups.end() || current->first != entry.group) {
                current = groups.try_emplace(entry.group).first;
            }
            GroupSums& sums = current->second;
            if (entry.seq <= sums.through) return std::nullopt;  // threads have raced
            if (!sums.through || sums.lastBlock != block) sums.firstInBlock = entry.seq;
            sums.through = entry.seq;
            sums.total += entry.digest;
            sums.lastBlock = block;
            if (entry.seq % kFinestStride == 0) sums.digests.emplace_back(entry.seq, sums.total);
        }
        for (const auto& [id, sums] : groups) {
            if (sums.lastBlock != block) continue;
            append(positions[block], "[" + list({id, sums.firstInBlock, sums.through}) + "]");
        }
    }
    if (!(flags & kMarkBits)) {
        for (int64_t lasted : unended.longest) ended.add(lasted, 0);
    }
    std::string sums, blocks, recent;
    for (const auto& [id, own] : groups) {
        append(sums, own.json(id));
        isNeeded[own.lastBlock] = true;
    }
    isNeeded[lastStep] = true;
    for (size_t block = 0; block < d_places.size(); ++block) {
        const size_t first = block * kBlockRows,
                     end = std::min(first + kBlockRows, d_entries.size());
        const Place& place = d_places[block];
        const std::string text =
            "[" +
            list({int64_t(block), int64_t(place.start), int64_t(place.end - place.start),
                  int64_t(end - first), d_entries[first].id, d_entries[end - 1].id, 0}) +
            ",[" + positions[block] + "]]";
        if (block < old) append(blocks, text);
        if (isNeeded[block]) append(recent, text);
    }
    const auto& waits = ended.longest;
    return SketchTexts{"{\"through\":" + list({d_entries[old * kBlockRows - 1].id}) +
                           ",\"calls\":" + list({calls}) + ",\"flags\":" + list({flags}) +
                           ",\"longest_waits\":[" + list({waits[0], waits[1], waits[2]}) +
                           "],\"groups\":[" + sums + "]}",
                       "[" + blocks + "]", "[" + recent + "]"};
}

}  // namespace pytracer

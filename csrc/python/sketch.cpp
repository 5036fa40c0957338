#include "python/sketch.h"

#include <algorithm>
#include <map>

#include "analysis/call_table.h"
#include "analysis/longest_waits.h"
#include "analysis/signature.h"

namespace pytracer {
namespace {

constexpr uint64_t kLeastFileBytes = 3 << 20, kMostFileBytes = 1 << 30, kLeastRowBytes = 140;
constexpr uint64_t kBlockRows = 512, kRecentBlocks = 6, kMostBatchRows = 1 << 15;
constexpr size_t kFamilyRows = 64;  // how far back a library call's torch call may lie
constexpr int64_t kFinestStride = 256, kDigestsPerDoubling = 4;

// Positions in pytracer/trace/schema.py's ROW.
enum Column { kId, kParent, kSeq, kCountIn, kCountOut, kIssued, kDone = 9, kDeviceEnded = 11 };
enum NarrowColumn { kGroupId = 12, kPeer, kLabelId = 17, kError, kFlagBits, kLayer, kOp, kDtype };
constexpr size_t kReduceOp = 23;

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

// `mixed` of pytracer/trace/history.py, for a call without splits.
uint64_t digestOf(const Rows& rows, size_t row) {
    const int64_t mark =
        signatureOf({rows.at<Layer>(kLayer, row), rows.at<Op>(kOp, row),
                     rows.at<Dtype>(kDtype, row), rows.at<ReduceOp>(kReduceOp, row),
                     rows.at<int64_t>(kCountIn, row), rows.at<int64_t>(kCountOut, row),
                     rows.at<int32_t>(kPeer, row), rows.at<int32_t>(kLabelId, row)});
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
        const auto op = rows.at<Op>(kOp, row);
        entry.flags = rows.at<uint16_t>(kFlagBits, row);
        entry.holdsPosition =
            op <= Op::Recv && !(entry.flags & kRejected) && rows.at<int64_t>(kParent, row) == 0;
        entry.issuedNs = rows.at<int64_t>(kIssued, row);
        const bool isMarked = entry.flags & kDeviceMarks;
        entry.endedNs = rows.at<int64_t>(isMarked ? kDeviceEnded : kDone, row);
        entry.isNotable = rows.at<int32_t>(kError, row) ||
                          (!entry.endedNs && (isMarked || entry.flags & kWatched));
        entry.group = rows.at<int32_t>(kGroupId, row);
        entry.seq = op == Op::Step ? -1 : 0;
        if (entry.holdsPosition) {
            d_isPossible = op <= Op::Coalesced && op != Op::AllToAll;
            entry.seq = std::max<int64_t>(rows.at<int64_t>(kSeq, row), 0);
            entry.digest = digestOf(rows, row);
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
            if (entry.flags & kDeviceMarks) {
                ended.add(entry.endedNs - std::max(entry.issuedNs, deviceFreeNs));
                deviceFreeNs = std::max(deviceFreeNs, entry.endedNs);
            } else if (entry.holdsPosition) {
                if (openSinceNs) unended.add(entry.issuedNs - openSinceNs);
                if (entry.endedNs) ended.add(entry.endedNs - entry.issuedNs);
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
    if (!(flags & kDeviceMarks)) {
        for (int64_t lasted : unended.longest) ended.add(lasted);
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

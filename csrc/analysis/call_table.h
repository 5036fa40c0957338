// One process's calls, as the columns of pytracer/trace/schema.py's ROW, in order of issue.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "analysis/signature.h"

namespace pytracer {

constexpr uint16_t kDeviceMarks = kDeviceTimed | kDeviceMarked;  // either kind shows a call's end

// Row i owns values[starts[i]] to values[ends[i]]. If no call has splits, `values` is empty and
// the others may be.
struct SplitTable {
    std::vector<int64_t> starts, ends, values;

    void append(const int64_t* own, size_t length) {
        starts.push_back(values.size());
        values.insert(values.end(), own, own + length);
        ends.push_back(values.size());
    }
};

class CallTable {
  public:
    static constexpr std::array<size_t, 24> kWidths = {8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8,
                                                       4, 4, 4, 4, 4, 4, 4, 2, 1, 1, 1, 1};

    // The caller fills the columns.
    explicit CallTable(size_t rows);

    char* column(size_t index) const { return d_bytes.get() + d_starts[index]; }
    size_t bytes() const { return d_starts.back(); }
    // Throws std::out_of_range.
    std::shared_ptr<CallTable> take(const std::vector<int64_t>& rows) const;
    // Codes of a later release, or of a damaged file, become 0.
    void dropUnknownCodes();

    // A collective, send or receive that peers must match.
    bool holdsPosition(size_t row) const {
        return op[row] <= Op::Recv && !parent[row] && !(flags[row] & kRejected);
    }
    uint16_t flagsFrom(size_t first) const;
    int64_t signature(size_t row) const {
        const uint64_t own = signatureOf({layer[row], op[row], dtype[row], reduceOp[row],
                                          countIn[row], countOut[row], peer[row], label[row]});
        return splits.values.empty() ? own : own + sharesOf(row);
    }
    // How many calls have ids up to this one.
    size_t countThrough(int64_t id) const {
        return std::upper_bound(call, call + count, id) - call;
    }

    // Calls visit(row, row) for each row from `first` on that has one of these flags, and then
    // visit(row, its torch call's row) for those that have one.
    template <typename Visit>
    void forEachWithItsCause(size_t first, uint16_t wanted, Visit visit) const {
        for (size_t row = first; row < count; ++row) {
            if (flags[row] & wanted) visit(row, row);
        }
        for (size_t row = first; row < count; ++row) {
            if (!(flags[row] & wanted) || parent[row] <= 0) continue;
            const bool follows = row > first && call[row - 1] == parent[row];
            const size_t after = follows ? row : countThrough(parent[row]);
            if (after > first && call[after - 1] == parent[row]) visit(row, after - 1);
        }
    }

    const size_t count;
    const int64_t *call, *parent, *seq, *countIn, *countOut;
    const int64_t *issuedNs, *returnedNs, *waitBeganNs, *waitEndedNs, *doneNs;
    const int64_t *deviceBeganNs, *deviceEndedNs;
    const int32_t *group, *peer, *tag, *thread, *site, *label, *error;
    const uint16_t* flags;
    const Layer* layer;
    const Op* op;
    const Dtype* dtype;
    const ReduceOp* reduceOp;
    SplitTable splits;

  private:
    uint64_t sharesOf(size_t row) const;

    std::array<size_t, kWidths.size() + 1> d_starts{};
    std::unique_ptr<char[]> d_bytes;
};

}  // namespace pytracer

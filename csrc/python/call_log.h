// Folds a ring's records into one row per call, and hands out the rows that have changed.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "analysis/call_table.h"

namespace pytracer {

// Mirrored by ROW in pytracer/trace/schema.py.
struct Row {
    int64_t call, parent, seq, countIn, countOut;
    int64_t issuedNs, returnedNs, waitBeganNs, waitEndedNs, doneNs, deviceBeganNs, deviceEndedNs;
    int32_t group, peer, tag, thread, site, label, error;
    uint16_t flags;
    Layer layer;
    Op op;
    Dtype dtype;
    ReduceOp reduceOp;
};

static_assert(sizeof(Row) == 136);

class CallLog {
  public:
    void add(uint64_t ticket, const Payload& payload);

    // Takes over a row that an earlier collector wrote. They come in order, before any record.
    void adopt(const Row& row, std::vector<int64_t> splits);

    // Also forgets old rows that can no longer change, so that memory stays flat.
    std::shared_ptr<CallTable> takeChanges();

    size_t changedCount() const { return d_changed.size(); }
    int64_t lastSeenNs() const { return d_lastSeenNs; }

  private:
    struct Entry {
        Row row{};
        std::vector<int64_t> splits;
        bool changed = false;
    };

    void addCall(uint64_t ticket, const CallRecord& record);
    void addSplits(uint64_t ticket, const SplitsRecord& record);
    void addMark(const MarkRecord& record);
    Entry* find(int64_t call);
    Entry& entryFor(int64_t call);
    void touch(Entry& entry);
    void forgetOld();

    std::deque<Entry> d_recent;            // by id
    std::map<int64_t, Entry> d_lingering;  // older, but unfinished
    std::vector<Entry*> d_changed;
    Entry* d_awaitingSplits = nullptr;
    uint64_t d_nextSplitsTicket = 0;
    int64_t d_lastSeenNs = 0;
};

}  // namespace pytracer

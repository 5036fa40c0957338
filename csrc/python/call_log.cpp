#include "python/call_log.h"

#include <algorithm>

namespace pytracer {
namespace {

// A finished call can still be waited on, or get its device times, a little later.
constexpr size_t kRecentRows = 4096;
constexpr size_t kLingeringRows = 16384;

bool isUnfinished(const Row& row) {
    if (row.error != 0 || (row.flags & (kCaptured | kRejected))) return false;
    if (row.flags & (kDeviceTimed | kDeviceMarked)) return row.deviceEndedNs == 0;
    return row.flags & kWatched ? row.doneNs == 0 : row.returnedNs == 0 && row.doneNs == 0;
}

void setOnce(int64_t& time, int64_t value) {
    if (time == 0) time = value;
}

void apply(const MarkRecord& record, Row& row) {
    switch (record.mark) {
        case Mark::Returned:
            row.returnedNs = record.timeNs;
            break;
        case Mark::WaitBegan:
            // A wait that timed out can be tried again; waiting on a finished call says nothing.
            if (row.waitEndedNs != 0 && row.doneNs != 0) break;
            setOnce(row.waitBeganNs, record.timeNs);
            row.waitEndedNs = 0;
            break;
        case Mark::WaitEnded:
            setOnce(row.waitEndedNs, record.timeNs);
            if (record.value) setOnce(row.doneNs, record.timeNs);
            break;
        case Mark::Done:
            setOnce(row.doneNs, record.timeNs);
            break;
        case Mark::Failed:
            setOnce(row.doneNs, record.timeNs);
            row.error = static_cast<int32_t>(record.value);
            break;
        case Mark::DeviceBegan:
            row.deviceBeganNs = record.timeNs;
            break;
        case Mark::DeviceEnded:
            row.deviceEndedNs = record.timeNs;
            break;
        case Mark::Parent:
            row.parent = record.value;
            break;
        case Mark::Label:
            row.label = static_cast<int32_t>(record.value);
            break;
        case Mark::Flags:
            row.flags |= static_cast<uint16_t>(record.value);
            break;
        case Mark::ClearFlags:
            row.flags &= ~static_cast<uint16_t>(record.value);
            break;
        case Mark::Source:
            row.peer = static_cast<int32_t>(record.value);
            row.seq = record.extra;
            break;
    }
}

}  // namespace

void CallLog::add(uint64_t ticket, const Payload& payload) {
    if (payload.kind == RecordKind::Call) addCall(ticket, payload.call);
    if (payload.kind == RecordKind::Splits) addSplits(ticket, payload.splits);
    if (payload.kind == RecordKind::Mark) addMark(payload.mark);
}

void CallLog::addCall(uint64_t ticket, const CallRecord& record) {
    Entry& entry = d_recent.try_emplace(d_recent.end(), ticket)->second;
    Row& row = entry.row;
    row.call = static_cast<int64_t>(ticket);
    row.seq = record.seq;
    row.countIn = record.countIn;
    row.countOut = record.countOut;
    row.issuedNs = record.timeNs;
    row.group = record.group;
    row.peer = record.peer;
    row.tag = record.tag;
    row.thread = record.thread;
    row.site = record.site;
    row.flags = record.flags;
    row.layer = record.layer;
    row.op = record.op;
    row.dtype = record.dtype;
    row.reduceOp = record.reduceOp;
    entry.splits.clear();
    d_lastSeenNs = std::max(d_lastSeenNs, record.timeNs);
    d_awaitingSplits = record.hasSplits ? &entry : nullptr;
    d_nextSplitsTicket = ticket + 1;
    touch(entry);
}

void CallLog::addSplits(uint64_t ticket, const SplitsRecord& record) {
    if (!d_awaitingSplits || ticket != d_nextSplitsTicket) return;
    const size_t count = std::min<size_t>(record.remaining, kSplitsPerRecord);
    auto& splits = d_awaitingSplits->splits;
    splits.insert(splits.end(), record.counts, record.counts + count);
    touch(*d_awaitingSplits);
    ++d_nextSplitsTicket;
    if (count == record.remaining) d_awaitingSplits = nullptr;
}

void CallLog::addMark(const MarkRecord& record) {
    const auto call = static_cast<int64_t>(record.call);
    d_lastSeenNs = std::max(d_lastSeenNs, record.timeNs);
    for (auto* rows : {&d_recent, &d_lingering}) {
        if (rows->empty()) continue;
        auto newest = std::prev(rows->end());
        auto found = newest->first == call ? newest : rows->find(call);
        if (found == rows->end()) continue;
        apply(record, found->second.row);
        touch(found->second);
        return;
    }
}

void CallLog::adopt(const Row& row, std::vector<int64_t> splits) {
    d_recent[row.call] = Entry{row, std::move(splits), false};
}

void CallLog::touch(Entry& entry) {
    if (!entry.changed) d_changed.push_back(&entry);
    entry.changed = true;
}

Changes CallLog::takeChanges() {
    Changes changes;
    changes.rows.reserve(d_changed.size());
    for (Entry* entry : d_changed) {
        entry->changed = false;
        changes.rows.push_back(entry->row);
        changes.splitLengths.push_back(static_cast<int64_t>(entry->splits.size()));
        changes.splitValues.insert(changes.splitValues.end(), entry->splits.begin(),
                                   entry->splits.end());
    }
    d_changed.clear();
    forgetOld();
    return changes;
}

void CallLog::forgetOld() {
    while (d_recent.size() > kRecentRows) {
        auto oldest = d_recent.extract(d_recent.begin());
        if (&oldest.mapped() == d_awaitingSplits) d_awaitingSplits = nullptr;
        if (isUnfinished(oldest.mapped().row)) d_lingering.insert(std::move(oldest));
    }
    for (auto at = d_lingering.begin(); at != d_lingering.end();) {
        const bool kept = isUnfinished(at->second.row) && d_lingering.size() <= kLingeringRows;
        at = kept ? std::next(at) : d_lingering.erase(at);
    }
}

}  // namespace pytracer

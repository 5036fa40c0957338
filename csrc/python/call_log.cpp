#include "python/call_log.h"

#include <algorithm>
#include <cstring>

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

void spread(const Row& row, CallTable& table, size_t at) {
    const char* field = reinterpret_cast<const char*>(&row);
#pragma GCC unroll 24
    for (size_t i = 0; i < CallTable::kWidths.size(); field += CallTable::kWidths[i++]) {
        memcpy(table.column(i) + at * CallTable::kWidths[i], field, CallTable::kWidths[i]);
    }
}

}  // namespace

void CallLog::add(uint64_t ticket, const Payload& payload) {
    if (payload.kind == RecordKind::Call) addCall(ticket, payload.call);
    if (payload.kind == RecordKind::Splits) addSplits(ticket, payload.splits);
    if (payload.kind == RecordKind::Mark) addMark(payload.mark);
}

void CallLog::addCall(uint64_t ticket, const CallRecord& record) {
    Entry& entry = entryFor(ticket);
    Row& row = entry.row;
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
    if (Entry* entry = find(call)) {
        apply(record, entry->row);
        touch(*entry);
    }
}

CallLog::Entry* CallLog::find(int64_t call) {
    if (!d_recent.empty() && d_recent.back().row.call == call) return &d_recent.back();
    const auto isBefore = [](const Entry& entry, int64_t id) { return entry.row.call < id; };
    const auto recent = std::lower_bound(d_recent.begin(), d_recent.end(), call, isBefore);
    if (recent != d_recent.end() && recent->row.call == call) return &*recent;
    const auto found = d_lingering.find(call);
    return found == d_lingering.end() ? nullptr : &found->second;
}

CallLog::Entry& CallLog::entryFor(int64_t call) {
    const bool isNewest = d_recent.empty() || d_recent.back().row.call < call;
    // After a resume the ring repeats calls that were adopted, or lost to the earlier collector.
    Entry* entry = isNewest ? &d_recent.emplace_back() : find(call);
    if (!entry) entry = &d_lingering[call];
    entry->row.call = call;
    return *entry;
}

void CallLog::adopt(const Row& row, std::vector<int64_t> splits) {
    Entry& entry = entryFor(row.call);
    entry.row = row;
    entry.splits = std::move(splits);
}

void CallLog::touch(Entry& entry) {
    if (!entry.changed) d_changed.push_back(&entry);
    entry.changed = true;
}

std::shared_ptr<CallTable> CallLog::takeChanges() {
    auto changes = std::make_shared<CallTable>(d_changed.size());
    const auto hasSplits = [](const Entry* entry) { return !entry->splits.empty(); };
    const bool anySplits = std::any_of(d_changed.begin(), d_changed.end(), hasSplits);
    for (size_t at = 0; at < d_changed.size(); ++at) {
        Entry& entry = *d_changed[at];
        entry.changed = false;
        spread(entry.row, *changes, at);
        if (anySplits) changes->splits.append(entry.splits.data(), entry.splits.size());
    }
    changes->dropUnknownCodes();
    d_changed.clear();
    forgetOld();
    return changes;
}

void CallLog::forgetOld() {
    for (; d_recent.size() > kRecentRows; d_recent.pop_front()) {
        Entry& oldest = d_recent.front();
        if (&oldest == d_awaitingSplits) d_awaitingSplits = nullptr;
        if (isUnfinished(oldest.row)) d_lingering[oldest.row.call] = std::move(oldest);
    }
    for (auto at = d_lingering.begin(); at != d_lingering.end();) {
        const bool kept = isUnfinished(at->second.row) && d_lingering.size() <= kLingeringRows;
        if (!kept && &at->second == d_awaitingSplits) d_awaitingSplits = nullptr;
        at = kept ? std::next(at) : d_lingering.erase(at);
    }
}

}  // namespace pytracer

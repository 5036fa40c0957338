#include "analysis/progress.h"

#include <set>
#include <tuple>

#include "analysis/longest_waits.h"

namespace pytracer {
namespace {

constexpr size_t kMostWaits = 32, kMostQueues = 64;

bool isInside(const CallTable& calls, size_t row, bool seesLife) {
    return seesLife && !calls.returnedNs[row] && calls.issuedNs[row] > 0;
}

// A group's collectives run in order, and so do its messages to or from one peer.
std::tuple<int32_t, Op, int32_t> queueOf(const CallTable& calls, size_t row) {
    if (calls.op[row] < Op::Send) return {calls.group[row], Op::Recv, kNoPeer};
    return {calls.group[row], calls.op[row], calls.peer[row]};
}

}  // namespace

Progress::Progress(const CallTable& calls, const Context& context)
    : flagsSeen(calls.flagsFrom(0) | context.pastFlags) {
    readDevice(calls, context);
    d_outcomes.resize(calls.count);
    size_t count = 0;
    for (size_t row = 0; row < calls.count; ++row) {
        if (!calls.holdsPosition(row)) continue;
        Outcome& own = d_outcomes[count++];
        own.row = row;
        own.isWatched = calls.flags[row] & kWatched || isOnDevice(row);
        if (!calls.error[row] && isOnDevice(row)) {
            own.doneNs = d_device[row].endedNs + d_device[row].failedNs;
            own.failedCall = d_device[row].failedCall;
        } else {
            own.doneNs = calls.doneNs[row];
            own.failedCall = calls.error[row] ? calls.call[row] : 0;
        }
    }
    d_outcomes.resize(count);
    stopAtFirstFailure(calls);
    measure(calls, context);
    describe(calls, context.seesLife, mostTelling(calls, context.seesLife));
    d_device = std::vector<OnDevice>();
}

void Progress::readDevice(const CallTable& calls, const Context& context) {
    if (flagsSeen & kDeviceMarks) {
        d_device = readMarks(calls);
        standstill = standstillOf(d_device);
        if (context.trustsPoller) return;
        for (OnDevice& own : d_device) own.isKnown &= !own.isUnfinished();
    } else if (!context.watchdog.empty()) {
        d_device = readWatchdog(calls, context.watchdog);
    }
}

void Progress::stopAtFirstFailure(const CallTable& calls) {
    const auto failed = [](const Outcome& own) { return own.failedCall != 0; };
    if (std::none_of(d_outcomes.begin(), d_outcomes.end(), failed)) return;
    std::map<int32_t, int64_t> recoveredNs;  // by group
    for (const Outcome& own : d_outcomes) {
        int64_t& latestNs = recoveredNs[calls.group[own.row]];
        if (own.endedWell()) latestNs = std::max(latestNs, calls.issuedNs[own.row]);
    }
    for (Outcome& own : d_outcomes) {
        if (!failed(own) || (own.doneNs > 0 && own.doneNs < recoveredNs[calls.group[own.row]])) {
            continue;
        }
        own.failedForGood = true;
        if (!firstFailure || own.doneNs < firstFailure->doneNs) firstFailure = own;
    }
    if (!firstFailure || !firstFailure->doneNs) return;
    const auto isLater = [&](const Outcome& own) {
        return calls.issuedNs[own.row] > firstFailure->doneNs;
    };
    d_outcomes.erase(std::remove_if(d_outcomes.begin(), d_outcomes.end(), isLater),
                     d_outcomes.end());
}

void Progress::measure(const CallTable& calls, const Context& context) {
    if (d_outcomes.empty()) return;
    LongestWaits waits;
    for (int64_t lastedNs : context.pastWaits) waits.add(lastedNs);
    int64_t latestNs = 0, deviceFreeNs = 0;
    size_t count = 0;
    for (size_t at = 0; at < d_outcomes.size(); ++at) {
        const Outcome& own = d_outcomes[at];
        const int64_t issuedNs = calls.issuedNs[own.row];
        const bool isSummed = calls.call[own.row] <= context.pastThrough;
        count += !isSummed;
        latestNs = std::max({latestNs, issuedNs, own.doneNs});
        if (!isSummed && at + 1 < d_outcomes.size()) {
            // Without a recorded end, a wait lasted at most until the next call.
            const int64_t endNs =
                own.doneNs > 0 ? own.doneNs : calls.issuedNs[d_outcomes[at + 1].row];
            waits.add(endNs - std::max(issuedNs, deviceFreeNs));
        }
        // Time in the device's queue behind earlier calls is theirs.
        if (!d_device.empty()) deviceFreeNs = std::max(deviceFreeNs, own.doneNs);
    }
    isEndUnknown = !d_outcomes.back().doneNs && !d_outcomes.back().isWatched;
    unsummed = count;
    activeNs = latestNs;
    usualWaitNs = waits.longest[0];  // a wait seen this often is usual for the job
}

std::vector<Outcome> Progress::unfinished(const CallTable& calls, bool seesLife) const {
    std::vector<bool> isCaptured(calls.count);
    if (flagsSeen & kCaptured) {
        calls.forEachWithItsCause(0, kCaptured,
                                  [&](size_t, size_t row) { isCaptured[row] = true; });
    }
    std::vector<Outcome> found;
    for (const Outcome& own : d_outcomes) {
        const bool isOpen = !own.doneNs && !isCaptured[own.row];
        if (own.failedForGood ||
            (isOpen && (own.isWatched || isInside(calls, own.row, seesLife)))) {
            found.push_back(own);
        }
    }
    return found;
}

// A host can be hundreds of calls ahead of its device, in any number of groups.
std::vector<Outcome> Progress::mostTelling(const CallTable& calls, bool seesLife) const {
    const std::vector<Outcome> all = unfinished(calls, seesLife);
    const auto isHeld = [&](const Outcome& own) {
        return isInside(calls, own.row, seesLife) || calls.waitBeganNs[own.row] > 0;
    };
    size_t heldLeft = std::count_if(all.begin(), all.end(), isHeld);
    std::set<std::tuple<int32_t, Op, int32_t>> queues;
    std::vector<Outcome> chosen;
    for (size_t at = 0; at < all.size(); ++at) {
        const size_t row = all[at].row;
        const bool isLatelyHeld = isHeld(all[at]) && heldLeft-- <= kMostWaits;
        const bool headsQueue = isOnDevice(row) && queues.size() < kMostQueues &&
                                queues.insert(queueOf(calls, row)).second;
        if (at < kMostWaits || isLatelyHeld || headsQueue) chosen.push_back(all[at]);
    }
    return chosen;
}

void Progress::describe(const CallTable& calls, bool seesLife, const std::vector<Outcome>& chosen) {
    if (chosen.empty()) return;
    size_t backwardFrom = 0;
    auto thread = lastIssuedByThread.end();
    for (const Outcome& own : d_outcomes) {
        if (thread == lastIssuedByThread.end() || thread->first != calls.thread[own.row]) {
            thread = lastIssuedByThread.try_emplace(calls.thread[own.row]).first;
        }
        thread->second = std::max(thread->second, calls.issuedNs[own.row]);
        if (!(calls.flags[own.row] & kInBackward)) backwardFrom = own.row + 1;
    }
    int64_t endedNs = 0;
    size_t before = 0;
    for (const Outcome& own : chosen) {
        Pending& found = pending.emplace_back();
        found.outcome = own;
        found.isInside = isInside(calls, own.row, seesLife);
        found.endsBackward = own.row >= backwardFrom;
        found.threadWentNs = lastIssuedByThread[calls.thread[own.row]];
        if (!isOnDevice(own.row)) continue;
        for (; before < own.row; ++before) endedNs = std::max(endedNs, d_device[before].endedNs);
        const OnDevice& device = found.device.emplace(d_device[own.row]);
        found.movedNs = std::max(device.beganNs > 0 ? device.beganNs : endedNs, device.queuedNs);
    }
}

}  // namespace pytracer

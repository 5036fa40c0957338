#include "analysis/timings.h"

#include <numeric>

namespace pytracer {
namespace {

// A broadcast, a reduce or a message can end on one rank before another has begun it, and so can an
// empty exchange, or one that leaves out a peer.
bool synchronises(const CallTable& calls, size_t row) {
    const Op op = calls.op[row];
    const bool meets = op == Op::AllReduce || (op >= Op::AllGather && op <= Op::AllToAll);
    if (op != Op::Barrier && !(meets && calls.countIn[row])) return false;
    const SplitTable& splits = calls.splits;
    if (splits.values.empty()) return true;
    const auto end = splits.values.begin() + splits.ends[row];
    return std::find(splits.values.begin() + splits.starts[row], end, 0) == end;
}

}  // namespace

Timings::Timings(const CallTable& calls, size_t first) : timed(calls.count - first) {
    for (size_t row = first; row < calls.count; ++row) {
        Timing& own = timed[row - first];
        own.row = row;
        own.beganNs = calls.issuedNs[row];
        own.blockedNs = std::max(own.beganNs, calls.waitBeganNs[row]);
        own.endedNs = calls.doneNs[row];
    }
    if (calls.flagsFrom(first) & kDeviceTimed) takeDeviceTimes(calls, first);
    const auto isLeftOut = [&](const Timing& own) {
        return calls.op[own.row] > Op::Recv || calls.parent[own.row] || calls.error[own.row] ||
               own.beganNs <= 0 || own.endedNs < own.beganNs;
    };
    timed.erase(std::remove_if(timed.begin(), timed.end(), isLeftOut), timed.end());
    for (size_t at = 0; at < timed.size(); ++at) {
        Timing& own = timed[at];
        own.releasedNs = std::max(own.endedNs, own.blockedNs);
        if (!(own.synchronises = synchronises(calls, own.row))) continue;
        Meetings& meetings = d_meetings[calls.group[own.row]];
        meetings.positions.push_back(calls.seq[own.row]);
        meetings.indices.push_back(at);
    }
    addUpWork();
}

// Untimed marks give none: their times are those of a poll.
void Timings::takeDeviceTimes(const CallTable& calls, size_t first) {
    std::vector<size_t> firstMarked(calls.count), lastMarked(calls.count);
    std::vector<bool> isMarked(calls.count);
    std::iota(firstMarked.begin(), firstMarked.end(), 0);
    lastMarked = firstMarked;
    calls.forEachWithItsCause(first, kDeviceTimed, [&](size_t marked, size_t row) {
        if (!isMarked[row]) firstMarked[row] = marked;
        isMarked[row] = true;
        lastMarked[row] = marked;
    });
    const auto timeOf = [&](const int64_t* column, size_t row) {
        return calls.flags[row] & kDeviceMarked ? 0 : column[row];
    };
    for (Timing& own : timed) {
        const int64_t reachedNs = timeOf(calls.deviceBeganNs, firstMarked[own.row]);
        if (reachedNs <= 0) continue;
        own.beganNs = own.blockedNs = reachedNs;
        own.endedNs = timeOf(calls.deviceEndedNs, lastMarked[own.row]);
    }
}

void Timings::addUpWork() {
    std::vector<Timing*> order(timed.size());
    std::iota(order.begin(), order.end(), timed.data());
    const auto isEarlier = [](Timing* a, Timing* b) { return a->blockedNs < b->blockedNs; };
    if (!std::is_sorted(order.begin(), order.end(), isEarlier)) {
        std::stable_sort(order.begin(), order.end(), isEarlier);
    }
    int64_t workedNs = 0, freeNs = order.empty() ? 0 : order[0]->blockedNs;
    for (Timing* own : order) {
        own->workedNs = workedNs += std::max<int64_t>(own->blockedNs - freeNs, 0);
        freeNs = std::max(freeNs, own->releasedNs);
    }
}

std::vector<std::array<int64_t, 2>> Timings::meetings(int64_t group) const {
    std::vector<std::array<int64_t, 2>> listed;
    if (const auto found = d_meetings.find(group); found != d_meetings.end()) {
        for (size_t at = 0; at < found->second.indices.size(); ++at) {
            listed.push_back(
                {found->second.positions[at], timed[found->second.indices[at]].releasedNs});
        }
    }
    return listed;
}

std::vector<Sample> Timings::sample(int64_t group, const int64_t* positions, size_t count) const {
    const auto found = d_meetings.find(group);
    if (found == d_meetings.end()) return {};
    const auto& [own, indices] = found->second;
    std::vector<Sample> samples(count);
    for (size_t i = 0; i < count; ++i) {
        size_t at = positions[i] - own[0];  // most members lack none
        if (at >= own.size() || own[at] != positions[i]) {
            at = std::lower_bound(own.begin(), own.end() - 1, positions[i]) - own.begin();
        }
        const Timing &now = timed[indices[at]], &before = timed[indices[at ? at - 1 : 0]];
        const int64_t workedNs = now.workedNs - before.workedNs;
        samples[i] = {own[at] == positions[i] ? now.beganNs : 0, now.endedNs, float(workedNs),
                      float(now.releasedNs - before.releasedNs - workedNs)};
    }
    return samples;
}

}  // namespace pytracer

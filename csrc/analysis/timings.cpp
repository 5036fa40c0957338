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

struct Span {
    int64_t beganNs, endedNs;
};

// By row. Untimed marks give none: their times are those of a poll.
std::vector<Span> deviceTimes(const CallTable& calls, size_t first) {
    std::vector<Span> spans(calls.count);
    std::vector<bool> isMarked(calls.count);
    calls.forEachWithItsCause(first, kDeviceTimed, [&](size_t marked, size_t row) {
        const bool isTimed = !(calls.flags[marked] & kDeviceMarked);
        if (!isMarked[row]) spans[row].beganNs = isTimed ? calls.deviceBeganNs[marked] : 0;
        spans[row].endedNs = isTimed ? calls.deviceEndedNs[marked] : 0;
        isMarked[row] = true;
    });
    return spans;
}

}  // namespace

Timings::Timings(const CallTable& calls, size_t first) {
    const bool hasDeviceTimes = calls.flagsFrom(first) & kDeviceTimed;
    const std::vector<Span> onDevice =
        hasDeviceTimes ? deviceTimes(calls, first) : std::vector<Span>();
    timed.reserve(calls.count - first);
    for (size_t row = first; row < calls.count; ++row) {
        if (calls.op[row] > Op::Recv || calls.parent[row] || calls.error[row]) continue;
        Span span{calls.issuedNs[row], calls.doneNs[row]};
        int64_t blockedNs = std::max(span.beganNs, calls.waitBeganNs[row]);
        if (hasDeviceTimes && onDevice[row].beganNs > 0) {
            span = onDevice[row];
            blockedNs = span.beganNs;
        }
        if (span.beganNs <= 0 || span.endedNs < span.beganNs) continue;
        const bool meets = synchronises(calls, row);
        if (meets) d_meetings[calls.group[row]].push_back({calls.seq[row], timed.size()});
        const int64_t releasedNs = std::max(span.endedNs, blockedNs);
        timed.push_back(
            {int64_t(row), span.beganNs, span.endedNs, blockedNs, releasedNs, 0, meets});
    }
    addUpWork();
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
        for (const Meeting& own : found->second) {
            listed.push_back({own.position, timed[own.index].releasedNs});
        }
    }
    return listed;
}

std::vector<Sample> Timings::sample(int64_t group, const int64_t* positions, size_t count) const {
    const auto found = d_meetings.find(group);
    if (found == d_meetings.end()) return {};
    const std::vector<Meeting>& own = found->second;
    const auto isBefore = [](const Meeting& one, int64_t position) {
        return one.position < position;
    };
    std::vector<Sample> samples(count);
    for (size_t i = 0; i < count; ++i) {
        size_t at = positions[i] - own[0].position;  // most members lack none
        if (at >= own.size() || own[at].position != positions[i]) {
            at = std::lower_bound(own.begin(), own.end() - 1, positions[i], isBefore) - own.begin();
        }
        const Timing &now = timed[own[at].index], &before = timed[own[at ? at - 1 : 0].index];
        const int64_t workedNs = now.workedNs - before.workedNs;
        samples[i] = {own[at].position == positions[i] ? now.beganNs : 0, now.endedNs,
                      float(workedNs), float(now.releasedNs - before.releasedNs - workedNs)};
    }
    return samples;
}

}  // namespace pytracer

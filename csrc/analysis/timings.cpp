#include "analysis/timings.h"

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
    const auto own = [&](size_t row) {
        return calls.flags[row] & kDeviceMarked
                   ? Span{}
                   : Span{calls.deviceBeganNs[row], calls.deviceEndedNs[row]};
    };
    std::vector<Span> spans(calls.count);
    for (size_t row = first; row < calls.count; ++row) spans[row] = own(row);
    std::vector<bool> isMarked(calls.count);
    calls.forEachWithItsCause(first, kDeviceTimed, [&](size_t marked, size_t row) {
        if (!isMarked[row]) spans[row].beganNs = own(marked).beganNs;
        spans[row].endedNs = own(marked).endedNs;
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
        Timing& own =
            timed.emplace_back();  // in place: copying a fresh struct stalls the processor
        own.row = row;
        own.beganNs = span.beganNs;
        own.endedNs = span.endedNs;
        own.blockedNs = blockedNs;
        own.releasedNs = std::max(span.endedNs, blockedNs);
        own.synchronises = synchronises(calls, row);
    }
    addUpWork();
}

void Timings::addUpWork() {
    const auto byWaiting = [](const Timing& a, const Timing& b) {
        return a.blockedNs < b.blockedNs;
    };
    const auto byIssue = [](const Timing& a, const Timing& b) { return a.row < b.row; };
    const bool areAlike = std::is_sorted(timed.begin(), timed.end(), byWaiting);
    if (!areAlike) std::stable_sort(timed.begin(), timed.end(), byWaiting);
    int64_t workedNs = 0, freeNs = timed.empty() ? 0 : timed[0].blockedNs;
    for (Timing& own : timed) {
        own.workedNs = workedNs += std::max<int64_t>(own.blockedNs - freeNs, 0);
        freeNs = std::max(freeNs, own.releasedNs);
    }
    if (!areAlike) std::sort(timed.begin(), timed.end(), byIssue);
}

}  // namespace pytracer

#include "analysis/meetings.h"

#include "analysis/by_group.h"
#include "analysis/timings.h"

namespace pytracer {

Meetings::Meetings(const CallTable& calls, size_t first) {
    const std::vector<Timing> timed = Timings(calls, first).timed;
    ByGroup<std::vector<const Timing*>> found;
    for (const Timing& own : timed) {
        if (own.synchronises) found[calls.group[own.row]].push_back(&own);
    }
    for (const auto& [group, own] : found) {
        std::vector<int64_t> positions(own.size());
        std::vector<Sample> samples(own.size());
        for (size_t at = 0; at < own.size(); ++at) {
            const Timing &now = *own[at], &before = *own[at ? at - 1 : 0];
            const int64_t workedNs = now.workedNs - before.workedNs;
            positions[at] = calls.seq[now.row];
            samples[at] = {now.beganNs, now.endedNs, float(workedNs),
                           float(now.releasedNs - before.releasedNs - workedNs)};
        }
        d_groups[group] = {shared(std::move(positions)), std::move(samples)};
    }
}

const Meetings::OfGroup* Meetings::of(int64_t group) const {
    const auto found = d_groups.find(group);
    return found == d_groups.end() ? nullptr : &found->second;
}

std::vector<Sample> Meetings::sample(int64_t group, const int64_t* wanted, size_t count) const {
    const OfGroup* found = of(group);
    if (!found) return {};
    const std::vector<int64_t>& own = *found->positions;
    std::vector<Sample> samples(count);
    for (size_t i = 0; i < count; ++i) {
        size_t at = wanted[i] - own[0];  // most members lack none
        if (at >= own.size() || own[at] != wanted[i]) {
            at = std::lower_bound(own.begin(), own.end() - 1, wanted[i]) - own.begin();
        }
        samples[i] = found->samples[at];
        if (own[at] != wanted[i]) samples[i].beganNs = 0;
    }
    return samples;
}

}  // namespace pytracer

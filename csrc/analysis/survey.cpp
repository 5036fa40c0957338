#include "analysis/survey.h"

#include <tuple>

#include "analysis/by_group.h"

namespace pytracer {
namespace {

constexpr size_t kBytesPerGroup = 512;

using Collectives = std::vector<const Outcome*>;

// Two threads may have raced, and a log may give a position twice or not at all.
void sortByPosition(Collectives& own, const int64_t* seq) {
    const auto follows = [seq](auto* a, auto* b) { return seq[a->row] >= seq[b->row]; };
    if (std::adjacent_find(own.begin(), own.end(), follows) == own.end()) return;
    std::stable_sort(own.begin(), own.end(), [&](auto* a, auto* b) { return !follows(a, b); });
    own.erase(std::unique(own.begin(), own.end(), follows), own.end());
}

Spans spansOf(const std::vector<int64_t>& positions) {
    const auto skips = [](int64_t one, int64_t next) { return next - 1 > one; };
    Spans spans;
    for (auto first = positions.begin(); first != positions.end();) {
        const auto last =
            std::min(std::adjacent_find(first, positions.end(), skips), positions.end() - 1);
        spans.emplace_back(*first, *last);
        first = last + 1;
    }
    return spans;
}

void addCollectives(Part& part, Collectives& collectives, const CallTable& calls) {
    sortByPosition(collectives, calls.seq);
    std::vector<int64_t> positions(collectives.size()), signatures(collectives.size());
    for (size_t at = 0; at < collectives.size(); ++at) {
        const size_t row = collectives[at]->row;
        positions[at] = calls.seq[row];
        signatures[at] = calls.signature(row);
        if (calls.op[row] == Op::AllToAll) part.exchangeRows.push_back(row);
    }
    const auto endedWell = [](const Outcome* own) { return own->endedWell(); };
    const auto last = std::find_if(collectives.rbegin(), collectives.rend(), endedWell);
    if (last != collectives.rend()) part.finished = calls.seq[(*last)->row];
    part.spans = spansOf(positions);
    part.positions = shared(std::move(positions));
    part.signatures = shared(std::move(signatures));
}

// Times cannot be followed across calls that were not read.
size_t firstTimedRow(const CallTable& calls, const Context& context) {
    const size_t oldest = calls.count - std::min(calls.count, context.timedRows);
    return std::max(oldest, calls.countThrough(context.pastThrough));
}

}  // namespace

Survey::Survey(std::shared_ptr<CallTable> table, const Context& context)
    : calls(std::move(table)),
      progress(*calls, context),
      meetings(*calls, firstTimedRow(*calls, context)) {
    const std::vector<Outcome> outcomes = progress.takeOutcomes();
    ByGroup<std::tuple<Part, Collectives, size_t>> found;
    for (const Outcome& own : outcomes) {
        auto& [part, collectives, lastRow] = found[calls->group[own.row]];
        lastRow = own.row;
        if (calls->op[own.row] > Op::Coalesced) {
            part.messageRows.push_back(own.row);
        } else if (calls->seq[own.row] > 0) {
            collectives.push_back(&own);
        }
    }
    for (auto& [group, own] : found) {
        auto& [part, collectives, lastRow] = own;
        part.issuedNs = calls->issuedNs[lastRow];
        part.thread = calls->thread[lastRow];
        addCollectives(part, collectives, *calls);
        parts.emplace(group, std::move(part));
    }
    const auto pointsToRows = [](const auto& own) {
        return !own.second.messageRows.empty() || !own.second.exchangeRows.empty();
    };
    if (std::none_of(parts.begin(), parts.end(), pointsToRows)) keepOnlyPending();
}

void Survey::keepOnlyPending() {
    std::vector<int64_t> rows;
    for (Pending& own : progress.pending) {
        rows.push_back(own.outcome.row);
        own.outcome.row = rows.size() - 1;
    }
    calls = calls->take(rows);
}

size_t Survey::bytes() const {
    size_t total = sizeof *this + calls->bytes() + sizeof(int64_t) * calls->splits.values.size();
    for (const auto& [group, own] : parts) {
        const bool isShared = own.signatures.use_count() > 1;
        const size_t perCall = sizeof(Sample) + (isShared ? 0 : 2 * sizeof(int64_t));
        total += kBytesPerGroup + own.positions->size() * perCall;
    }
    return total;
}

}  // namespace pytracer

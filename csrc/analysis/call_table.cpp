#include "analysis/call_table.h"

#include <cstring>
#include <stdexcept>

namespace pytracer {
namespace {

template <typename Code>
void dropBeyond(Code last, const Code* column, size_t count) {
    const auto known = [last](Code code) { return code <= last ? code : Code{}; };
    std::transform(column, column + count, const_cast<Code*>(column), known);
}

}  // namespace

CallTable::CallTable(size_t rows) : count(rows) {
    for (size_t i = 0; i < kWidths.size(); ++i) d_starts[i + 1] = d_starts[i] + rows * kWidths[i];
    d_bytes.reset(new char[bytes()]);
    size_t index = 0;
    auto place = [&](auto&... columns) {
        ((columns = reinterpret_cast<std::decay_t<decltype(columns)>>(column(index++))), ...);
    };
    place(call, parent, seq, countIn, countOut, issuedNs, returnedNs, waitBeganNs, waitEndedNs,
          doneNs, deviceBeganNs, deviceEndedNs, group, peer, tag, thread, site, label, error, flags,
          layer, op, dtype, reduceOp);
}

std::shared_ptr<CallTable> CallTable::take(const std::vector<int64_t>& rows) const {
    auto taken = std::make_shared<CallTable>(rows.size());
    for (size_t to = 0, length; to < rows.size(); to += length) {
        const size_t from = rows[to];
        for (length = 1; to + length < rows.size() && size_t(rows[to + length]) == from + length;)
            ++length;
        if (from >= count || length > count - from) throw std::out_of_range("no such call");
        for (size_t i = 0; i < kWidths.size(); ++i) {
            memcpy(taken->column(i) + to * kWidths[i], column(i) + from * kWidths[i],
                   length * kWidths[i]);
        }
    }
    if (splits.values.empty()) return taken;
    for (int64_t row : rows)
        taken->splits.append(&splits.values[0] + splits.starts[row],
                             splits.ends[row] - splits.starts[row]);
    return taken;
}

void CallTable::dropUnknownCodes() {
    dropBeyond(Layer::Host, layer, count);
    dropBeyond(Op::Landmark, op, count);
    dropBeyond(Dtype::Float8Other, dtype, count);
    dropBeyond(ReduceOp::Custom, reduceOp, count);
}

uint16_t CallTable::flagsFrom(size_t first) const {
    uint16_t seen = 0;
    for (size_t row = first; row < count; ++row) seen |= flags[row];
    return seen;
}

uint64_t CallTable::sharesOf(size_t row) const {
    if (op[row] != Op::AllGather && op[row] != Op::ReduceScatter) return 0;
    uint64_t sum = 0;
    for (int64_t at = splits.starts[row]; at < splits.ends[row]; ++at) {
        sum += splits.values[at] * weightOfShare(at - splits.starts[row]);
    }
    return sum;
}

}  // namespace pytracer

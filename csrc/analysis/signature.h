// A number for what must agree between ranks for a collective to work. The digests in stored traces
// are sums of these, so a change here needs a new format version.
#pragma once

#include <iterator>

#include "recorder/record.h"

namespace pytracer {

struct Signed {
    Layer layer;
    Op op;
    Dtype dtype;
    ReduceOp reduceOp;
    int64_t countIn, countOut;
    int32_t peer, label;
};

constexpr uint64_t kOdd[] = {0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x369DEA0F31A53F85};

inline uint64_t bytesOf(Dtype dtype) {
    constexpr uint8_t kBytes[] = {0, 1, 1, 1, 2, 2, 4, 4, 8, 8, 16, 2, 2, 4, 8, 4, 8, 16, 1, 1, 1};
    return size_t(dtype) < std::size(kBytes) ? kBytes[size_t(dtype)] : 0;
}

// Gather and scatter hold the whole only on the root, and all_to_all agrees only pair by pair.
inline uint64_t agreedCount(const Signed& call) {
    switch (call.op) {
        case Op::AllReduce:
        case Op::Broadcast:
        case Op::Reduce:
        case Op::ReduceScatter:
        case Op::Gather:
            return call.countIn;
        case Op::AllGather:
        case Op::Scatter:
            return call.countOut;
        default:
            return 0;
    }
}

inline uint64_t signatureOf(const Signed& call) {
    uint64_t count = agreedCount(call), codes = uint64_t(call.op) << 16;
    if (call.layer == Layer::Nccl && (call.op == Op::AllGather || call.op == Op::Broadcast)) {
        count *= bytesOf(call.dtype);  // it only copies, so the two ends may differ in dtype
    } else {
        codes |= uint64_t(call.dtype) << 8 | uint64_t(call.reduceOp);
    }
    return count * kOdd[0] + (codes | uint64_t(call.peer) << 32) * kOdd[1] + call.label * kOdd[2];
}

// Of the share of the member at `index`, in an uneven all-gather or reduce-scatter.
inline uint64_t weightOfShare(uint64_t index) {
    const int64_t value = (index + 1) * kOdd[0];
    return (value ^ value >> 29) * kOdd[1] | 1;
}

}  // namespace pytracer

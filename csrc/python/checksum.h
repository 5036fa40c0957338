// The checksum of an Arrow message. It lies in the padding behind the message's description, which
// other readers skip: a marker, and then a sum over the description and the body.
#pragma once

#include <string>

#include "python/flat_table.h"

namespace pytracer {

constexpr std::string_view kChecksumMarker = "pytracer";
constexpr size_t kChecksumBytes = kChecksumMarker.size() + sizeof(uint64_t);

// Each word has an odd weight of its own, so no change of one word goes unseen, nor does a swap.
inline uint64_t sumOf(std::string_view bytes) {
    // The weight is the word's offset plus 1. Sums of running sums give that without multiplying,
    // so that the compiler can do several words at once.
    constexpr size_t kLanes = 8, kStep = 8 * kLanes;
    const auto wordAt = [&](size_t at) {
        uint64_t word;
        memcpy(&word, bytes.data() + at, 8);
        return word ^ word >> 32;
    };
    uint64_t plain[kLanes] = {}, running[kLanes] = {}, sum = bytes.size();
    size_t at = 0;
    for (; at + kStep <= bytes.size(); at += kStep) {
        for (size_t lane = 0; lane < kLanes; ++lane)
            running[lane] += plain[lane] += wordAt(at + 8 * lane);
    }
    for (size_t lane = 0; lane < kLanes; ++lane) {
        sum += plain[lane] * (at + 8 * lane + 1) - running[lane] * kStep;
    }
    for (; at + 8 <= bytes.size(); at += 8) sum += wordAt(at) * (at + 1);
    return sum;
}

inline uint64_t checksumOf(std::string_view description, std::string_view body) {
    return sumOf(description) * 0x9e3779b97f4a7c15 + sumOf(body);
}

// `message` is whole: its prefix, its description and its body.
inline std::string withChecksum(std::string_view message) {
    const uint32_t length = valueAt<uint32_t>(message, 4);
    const std::string_view description = slice(message, 8, length);
    const std::string_view body = message.substr(8 + length);
    const uint32_t padded = length + kChecksumBytes;
    const uint64_t sum = checksumOf(description, body);
    std::string sealed(message.substr(0, 4));
    sealed.append(reinterpret_cast<const char*>(&padded), sizeof padded).append(description);
    sealed.append(kChecksumMarker).append(reinterpret_cast<const char*>(&sum), sizeof sum);
    return sealed.append(body);
}

}  // namespace pytracer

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
    uint64_t sum = bytes.size();
    for (size_t at = 0; at + 8 <= bytes.size(); at += 8) {
        uint64_t word;
        memcpy(&word, bytes.data() + at, 8);
        sum += (word ^ word >> 32) * (at + 1);
    }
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

// Ranks make much the same calls, so their surveys share the columns that are equal.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

namespace pytracer {

using SharedNumbers = std::shared_ptr<const std::vector<int64_t>>;

inline SharedNumbers shared(std::vector<int64_t> numbers) {
    thread_local std::array<SharedNumbers::weak_type, 16> t_recent;
    thread_local size_t t_made;
    for (const auto& recent : t_recent) {
        if (SharedNumbers known = recent.lock(); known && *known == numbers) return known;
    }
    auto made = std::make_shared<const std::vector<int64_t>>(std::move(numbers));
    t_recent[t_made++ % t_recent.size()] = made;
    return made;
}

}  // namespace pytracer

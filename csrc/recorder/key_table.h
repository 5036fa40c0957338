// A fixed-size, lock-free set of hashes. A hash keeps its index for the life of the table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace pytracer {

template <size_t Capacity>
class KeyTable {
  public:
    struct Entry {
        int32_t index;  // -1 when the table is too full
        bool isNew;
    };

    Entry find(uint64_t hash) {
        const uint64_t key = hash | 1;
        for (size_t probe = 0; probe < kMostProbes; ++probe) {
            const auto index = static_cast<int32_t>(((hash >> 32) + probe) % Capacity);
            uint64_t found = __atomic_load_n(&d_keys[index], __ATOMIC_RELAXED);
            if (found == 0 && __atomic_compare_exchange_n(&d_keys[index], &found, key, false,
                                                          __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
                return {index, true};
            }
            if (found == key) return {index, false};
        }
        return {-1, false};
    }

    void clear() { memset(d_keys, 0, sizeof d_keys); }

  private:
    static constexpr size_t kMostProbes = 64;
    uint64_t d_keys[Capacity];
};

}  // namespace pytracer

#pragma once

#include <array>
#include <cstdint>
#include <map>

namespace pytracer {

// A map that is asked once for every row. A process numbers its groups from 0.
template <typename T>
class ByGroup {
  public:
    ByGroup() = default;
    ByGroup(ByGroup&&) = default;

    T& operator[](int64_t group) {
        if (uint64_t(group) >= d_first.size()) return d_all[group];
        T*& known = d_first[group];
        return *(known ? known : known = &d_all[group]);
    }

    auto begin() { return d_all.begin(); }
    auto end() { return d_all.end(); }

  private:
    std::map<int64_t, T> d_all;
    std::array<T*, 64> d_first{};
};

}  // namespace pytracer

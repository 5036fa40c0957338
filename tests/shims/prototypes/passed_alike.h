// Whether a tracing function receives what the library's own prototype passes.
#pragma once

#include <type_traits>

#include "intercept/entry_point.h"

template <typename Ours, typename Theirs>
constexpr bool kSameInRegisters =
    sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
    std::is_class_v<Ours> == std::is_class_v<Theirs> && !std::is_floating_point_v<Theirs>;

template <typename... Ours, typename Result, typename... Theirs>
constexpr bool passedAlike(int (*)(pytracer::Real, Ours...), Result (*)(Theirs...)) {
    return kSameInRegisters<int, Result> && (kSameInRegisters<Ours, Theirs> && ...);
}

#define CHECK_ENTRY_POINT(name, ...) static_assert(passedAlike(__VA_ARGS__, &::name), #name);

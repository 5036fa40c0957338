#pragma once

#include <pybind11/pybind11.h>

#include <vector>

namespace pytracer {

void bindTraces(pybind11::module_& module);
void bindDumps(pybind11::module_& module);

template <typename T>
pybind11::bytes asBytes(const std::vector<T>& values) {
    return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

}  // namespace pytracer

#pragma once

#include <pybind11/pybind11.h>

#include <vector>

#include "python/arrow_stream.h"

namespace pytracer {

void bindTraces(pybind11::module_& module);
void bindCalls(pybind11::module_& module);
void bindDumps(pybind11::module_& module);

template <typename T>
pybind11::bytes asBytes(const std::vector<T>& values) {
    return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// A path as bytes, or a view of a file's contents. The Python object must outlive it.
class Source {
  public:
    explicit Source(const pybind11::buffer& file) : d_isPath(PyBytes_Check(file.ptr())) {
        const pybind11::buffer_info info = file.request();
        d_bytes = {static_cast<const char*>(info.ptr), static_cast<size_t>(info.size)};
    }

    FileWindow open(uint64_t limit) const {
        if (d_isPath) return FileWindow(std::string(d_bytes), limit);
        return FileWindow(d_bytes.substr(0, limit));
    }

  private:
    bool d_isPath;
    std::string_view d_bytes;
};

template <typename Work>
auto nextOf(Work& work) {
    if (work.isDone()) throw pybind11::stop_iteration();
    const pybind11::gil_scoped_release unlocked;
    return work.next();
}

}  // namespace pytracer

// Makes one Python string for each distinct text: ranks record much the same events.
#pragma once

#include <pybind11/pybind11.h>

#include <string_view>
#include <unordered_map>

namespace pytracer {

inline pybind11::str decoded(std::string_view text) {
    PyObject* result = PyUnicode_DecodeUTF8(text.data(), text.size(), "replace");
    if (!result) throw pybind11::error_already_set();
    return pybind11::reinterpret_steal<pybind11::str>(result);
}

class SharedTexts {
  public:
    pybind11::str of(std::string_view text) {
        if (text.size() > kLongestShared) return decoded(text);
        if (const auto found = d_known.find(text); found != d_known.end()) return found->second;
        pybind11::str made = decoded(text);
        if (!PyUnicode_IS_ASCII(made.ptr())) return made;  // its bytes could not serve as the key
        if ((d_bytes += text.size() + kBytesPerEntry) > kMostBytes) {
            d_known.clear();
            d_bytes = 0;
        }
        d_known.emplace(std::string_view(PyUnicode_AsUTF8(made.ptr()), text.size()), made);
        return made;
    }

  private:
    static constexpr size_t kLongestShared = 8 << 10, kMostBytes = 4 << 20, kBytesPerEntry = 128;

    std::unordered_map<std::string_view, pybind11::str> d_known;
    size_t d_bytes = 0;
};

}  // namespace pytracer

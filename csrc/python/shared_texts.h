// Makes one Python string for each distinct text: ranks record much the same events.
#pragma once

#include <pybind11/pybind11.h>

#include <string>
#include <unordered_map>

namespace pytracer {

struct HashedText {
    explicit HashedText(std::string given)
        : text(std::move(given)), hash(std::hash<std::string>()(text)) {}

    std::string text;
    size_t hash;
};

inline pybind11::str decoded(std::string_view text) {
    PyObject* result = PyUnicode_DecodeUTF8(text.data(), text.size(), "replace");
    if (!result) throw pybind11::error_already_set();
    return pybind11::reinterpret_steal<pybind11::str>(result);
}

class SharedTexts {
  public:
    pybind11::str of(HashedText&& text) {
        if (text.text.size() > kLongestShared) return decoded(text.text);
        if (d_bytes > kMostBytes) {
            d_known.clear();
            d_bytes = 0;
        }
        if (const auto found = d_known.find(text); found != d_known.end()) return found->second;
        d_bytes += text.text.size() + kBytesPerEntry;
        pybind11::str made = decoded(text.text);
        return d_known.emplace(std::move(text), std::move(made)).first->second;
    }

  private:
    static constexpr size_t kLongestShared = 1 << 16, kMostBytes = 16 << 20, kBytesPerEntry = 128;

    struct Compare {
        size_t operator()(const HashedText& own) const { return own.hash; }
        bool operator()(const HashedText& a, const HashedText& b) const { return a.text == b.text; }
    };

    std::unordered_map<HashedText, pybind11::str, Compare, Compare> d_known;
    size_t d_bytes = 0;
};

}  // namespace pytracer

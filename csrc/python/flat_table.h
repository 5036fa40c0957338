// Reads the FlatBuffers tables that describe an Arrow message. Every access is bounds-checked,
// since files may come from strangers.
#pragma once

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string_view>

namespace pytracer {

struct Malformed : std::runtime_error {
    Malformed() : std::runtime_error("malformed") {}
};

inline std::string_view slice(std::string_view bytes, uint64_t offset, uint64_t length) {
    if (offset > bytes.size() || length > bytes.size() - offset) throw Malformed();
    return {bytes.data() + offset, length};
}

template <typename T>
T valueAt(std::string_view bytes, uint64_t offset) {
    T value;
    memcpy(&value, slice(bytes, offset, sizeof value).data(), sizeof value);
    return value;
}

class FlatTable {
  public:
    static FlatTable root(std::string_view bytes) { return {bytes, follow(bytes, 0)}; }

    bool has(int field) const { return placeOf(field) != 0; }

    template <typename T>
    T scalar(int field) const {
        const uint64_t place = placeOf(field);
        return place ? valueAt<T>(d_bytes, place) : T{};
    }

    FlatTable table(int field) const {
        if (!has(field)) throw Malformed();
        return {d_bytes, follow(d_bytes, placeOf(field))};
    }

    // The bytes of a string, or of a vector of structs.
    std::string_view vector(int field, size_t itemBytes = 1) const {
        if (!has(field)) return {};
        const uint64_t start = follow(d_bytes, placeOf(field));
        return slice(d_bytes, start + 4, itemBytes * valueAt<uint32_t>(d_bytes, start));
    }

    size_t tableCount(int field) const { return vector(field, 4).size() / 4; }

    FlatTable tableAt(int field, size_t index) const {
        const char* reference = slice(vector(field, 4), 4 * index, 4).data();
        return {d_bytes, follow(d_bytes, reference - d_bytes.data())};
    }

  private:
    FlatTable(std::string_view bytes, uint64_t start)
        : d_bytes(bytes), d_start(start), d_directory(start - valueAt<int32_t>(bytes, start)) {}

    static uint64_t follow(std::string_view bytes, uint64_t place) {
        return place + valueAt<uint32_t>(bytes, place);
    }

    // 0 when the field is left at its default.
    uint64_t placeOf(int field) const {
        const uint64_t entry = 4 + 2 * field;
        if (entry >= valueAt<uint16_t>(d_bytes, d_directory)) return 0;
        const uint16_t offset = valueAt<uint16_t>(d_bytes, d_directory + entry);
        return offset ? d_start + offset : 0;
    }

    std::string_view d_bytes;
    uint64_t d_start;
    uint64_t d_directory;
};

}  // namespace pytracer

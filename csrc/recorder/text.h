// Builds text in a buffer that the caller owns. Safe in signal handlers.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>

namespace pytracer {

class Text {
  public:
    Text(char* buffer, size_t capacity) : d_buffer(buffer), d_capacity(capacity) {
        d_buffer[0] = '\0';
    }

    Text& put(char character) {
        if (d_size + 1 < d_capacity) {
            d_buffer[d_size++] = character;
            d_buffer[d_size] = '\0';
        } else {
            d_overflowed = true;
        }
        return *this;
    }

    Text& add(const char* text) {
        while (*text) put(*text++);
        return *this;
    }

    Text& number(int64_t value) {
        if (value < 0) put('-');
        return digits(value < 0 ? 0 - static_cast<uint64_t>(value) : value, 10);
    }

    Text& hex(uint64_t value) { return digits(value, 16); }

    // One byte of the inside of a JSON string.
    Text& escaped(char character) {
        auto byte = static_cast<unsigned char>(character);
        if (byte < 0x20) return add(byte < 0x10 ? "\\u000" : "\\u00").hex(byte);
        if (character == '"' || character == '\\') put('\\');
        return put(character);
    }

    // A JSON string of the first `limit` bytes. Each can take six.
    Text& quoted(const char* text, size_t limit = SIZE_MAX) {
        put('"');
        for (size_t i = 0; i < limit && text[i]; ++i) escaped(text[i]);
        return put('"');
    }

    const char* str() const { return d_buffer; }
    size_t size() const { return d_size; }
    bool overflowed() const { return d_overflowed; }

  private:
    Text& digits(uint64_t value, unsigned base) {
        if (value >= base) digits(value / base, base);
        return put("0123456789abcdef"[value % base]);
    }

    char* d_buffer;
    size_t d_capacity;
    size_t d_size = 0;
    bool d_overflowed = false;
};

template <size_t Capacity>
class StackText : public Text {
  public:
    StackText() : Text(d_storage, Capacity) {}
    StackText(const StackText&) = delete;

  private:
    char d_storage[Capacity];
};

// The job must never see an errno that tracing caused.
class KeepErrno {
  public:
    ~KeepErrno() { errno = d_saved; }

  private:
    int d_saved = errno;
};

inline uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

inline uint64_t mixText(uint64_t hash, const char* text) {
    while (*text) hash = mix(hash, static_cast<unsigned char>(*text++));
    return mix(hash, 0);
}

}  // namespace pytracer

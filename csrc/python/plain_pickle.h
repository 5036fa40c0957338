// A pickle of containers, strings and numbers. There is no way to import or call anything here.
// Python's own reader is ten times slower, and a damaged file makes it allocate gigabytes.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace pytracer {

struct Damaged : std::invalid_argument {
    Damaged() : std::invalid_argument("damaged") {}
};

// An opcode that builds an object, as those that run code do.
struct NotPlain : std::domain_error {
    NotPlain() : std::domain_error("not plain") {}
};

struct Value {
    enum Type : uint8_t { kNone, kInteger, kOtherNumber, kText, kList, kDict };

    Type type = kNone;
    uint32_t length = 0;  // of a text
    int64_t number = 0;   // an integer, a text's offset or a container's id
};

class PlainPickle {
  public:
    explicit PlainPickle(std::string_view bytes);

    Value root() const { return d_stack.back(); }
    size_t containerCount() const { return d_containers.size(); }
    std::string_view text(Value value) const { return d_bytes.substr(value.number, value.length); }

    // None is empty. In a dict, keys and values alternate.
    const std::vector<Value>& items(Value value, Value::Type type) const;

  private:
    bool step();
    size_t skip(uint64_t bytes);
    uint64_t readUnsigned(size_t bytes);
    void pushText(size_t lengthBytes);
    void pushLong();
    void pushContainer(Value::Type type, size_t from);
    void extend(Value::Type type, size_t from);
    void remember(uint64_t index);
    size_t below(size_t count) const;
    size_t popMark();

    std::string_view d_bytes;
    size_t d_position = 0;
    std::vector<Value> d_stack;
    std::vector<Value> d_memo;
    std::vector<size_t> d_marks;
    std::vector<std::vector<Value>> d_containers;
};

}  // namespace pytracer

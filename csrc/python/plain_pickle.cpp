#include "python/plain_pickle.h"

namespace pytracer {
namespace {

// GLOBAL, STACK_GLOBAL, REDUCE, BUILD, INST, OBJ, NEWOBJ, NEWOBJ_EX, EXT1-4, PERSID, BINPERSID
constexpr std::string_view kBuildingOpcodes = "c\x93Rbio\x81\x92\x82\x83\x84PQ";

Value integer(int64_t number) {
    return {Value::kInteger, 0, number};
}

}  // namespace

PlainPickle::PlainPickle(std::string_view bytes) : d_bytes(bytes) {
    while (step()) {
    }
    below(1);
}

const std::vector<Value>& PlainPickle::items(Value value, Value::Type type) const {
    static const std::vector<Value> kEmpty;
    if (value.type == Value::kNone) return kEmpty;
    if (value.type != type) throw Damaged();
    return d_containers[value.number];
}

// The opcodes of protocols 2 to 5. A tuple is read as a list.
bool PlainPickle::step() {
    const auto opcode = static_cast<uint8_t>(d_bytes[skip(1)]);
    // clang-format off
    switch (opcode) {
        case '.': return false;
        case 0x80: skip(1); break;  // PROTO
        case 0x95: skip(8); break;  // FRAME
        case '(': d_marks.push_back(d_stack.size()); break;
        case 'N': d_stack.emplace_back(); break;
        case 0x88: case 0x89: d_stack.push_back(integer(opcode == 0x88)); break;
        case 'K': d_stack.push_back(integer(readUnsigned(1))); break;
        case 'M': d_stack.push_back(integer(readUnsigned(2))); break;
        case 'J': d_stack.push_back(integer(static_cast<int32_t>(readUnsigned(4)))); break;
        case 0x8a: pushLong(); break;
        case 'G': skip(8); d_stack.push_back({Value::kOtherNumber}); break;
        case 0x8c: case 'U': case 'C': pushText(1); break;
        case 'X': case 'T': case 'B': pushText(4); break;
        case ']': case ')': pushContainer(Value::kList, below(0)); break;
        case 0x85: case 0x86: case 0x87: pushContainer(Value::kList, below(opcode - 0x84)); break;
        case 'l': case 't': pushContainer(Value::kList, popMark()); break;
        case '}': pushContainer(Value::kDict, below(0)); break;
        case 'd': pushContainer(Value::kDict, popMark()); break;
        case 'a': extend(Value::kList, below(1)); break;
        case 'e': extend(Value::kList, popMark()); break;
        case 's': extend(Value::kDict, below(2)); break;
        case 'u': extend(Value::kDict, popMark()); break;
        case 'q': remember(readUnsigned(1)); break;
        case 'r': remember(readUnsigned(4)); break;
        case 0x94: remember(d_memo.size()); break;
        // clang-format on
        case 'h':
        case 'j': {
            const uint64_t index = readUnsigned(opcode == 'h' ? 1 : 4);
            if (index >= d_memo.size()) throw Damaged();
            d_stack.push_back(d_memo[index]);
            break;
        }
        default:
            if (kBuildingOpcodes.find(opcode) != std::string_view::npos) throw NotPlain();
            throw Damaged();
    }
    return true;
}

size_t PlainPickle::skip(uint64_t bytes) {
    if (bytes > d_bytes.size() - d_position) throw Damaged();
    d_position += bytes;
    return d_position - bytes;
}

uint64_t PlainPickle::readUnsigned(size_t bytes) {
    const size_t start = skip(bytes);
    uint64_t number = 0;
    while (bytes--) number = number << 8 | static_cast<uint8_t>(d_bytes[start + bytes]);
    return number;
}

void PlainPickle::pushText(size_t lengthBytes) {
    const auto length = static_cast<uint32_t>(readUnsigned(lengthBytes));
    d_stack.push_back({Value::kText, length, static_cast<int64_t>(skip(length))});
}

void PlainPickle::pushLong() {
    const size_t bytes = readUnsigned(1);
    if (bytes > 8) {
        skip(bytes);
        d_stack.push_back({Value::kOtherNumber});
        return;
    }
    const size_t unusedBits = (64 - 8 * bytes) % 64;
    d_stack.push_back(
        integer(static_cast<int64_t>(readUnsigned(bytes) << unusedBits) >> unusedBits));
}

void PlainPickle::pushContainer(Value::Type type, size_t from) {
    if (type == Value::kDict && (d_stack.size() - from) % 2) throw Damaged();
    d_containers.emplace_back(d_stack.begin() + from, d_stack.end());
    d_stack.resize(from);
    d_stack.push_back({type, 0, static_cast<int64_t>(d_containers.size() - 1)});
}

void PlainPickle::extend(Value::Type type, size_t from) {
    if (!from || d_stack[from - 1].type != type) throw Damaged();
    if (type == Value::kDict && (d_stack.size() - from) % 2) throw Damaged();
    std::vector<Value>& container = d_containers[d_stack[from - 1].number];
    container.insert(container.end(), d_stack.begin() + from, d_stack.end());
    d_stack.resize(from);
}

void PlainPickle::remember(uint64_t index) {
    if (index > d_position) throw Damaged();  // every writer counts up from 0
    if (index >= d_memo.size()) d_memo.resize(index + 1);
    d_memo[index] = d_stack[below(1)];
}

// Where the top `count` values of the stack start.
size_t PlainPickle::below(size_t count) const {
    if (count > d_stack.size()) throw Damaged();
    return d_stack.size() - count;
}

size_t PlainPickle::popMark() {
    if (d_marks.empty() || d_marks.back() > d_stack.size()) throw Damaged();
    const size_t mark = d_marks.back();
    d_marks.pop_back();
    return mark;
}

}  // namespace pytracer

// From a pickled Flight Recorder dump to columns. pytracer/_readers.pyi describes the result.
#include <algorithm>
#include <array>
#include <charconv>
#include <string>
#include <unordered_map>

#include "python/bindings.h"
#include "python/plain_pickle.h"

namespace py = pybind11;

namespace pytracer {
namespace {

constexpr size_t kMostFrames = 128;
constexpr size_t kLongestName = 1000;
constexpr size_t kWorkPerByte = 256;

// `_READ` in pytracer/ingest/dump_entries.py.
struct Entry {
    int64_t seq, block, issuedNs, doneNs, countIn, countOut;
    int32_t kind, stack, completed, retired;
};

// Numbers strings in the order in which they first come.
class Distinct {
  public:
    int32_t idOf(const std::string& text) { return d_ids.try_emplace(text, size()).first->second; }
    int32_t size() const { return d_ids.size(); }

    py::list toList() const {
        py::list list(d_ids.size());
        for (const auto& [text, id] : d_ids) list[id] = py::bytes(text);
        return list;
    }

  private:
    std::unordered_map<std::string, int32_t> d_ids;
};

class DumpReader {
  public:
    explicit DumpReader(std::string_view bytes)
        : d_pickle(bytes),
          d_work(kWorkPerByte * bytes.size()),
          d_frameOf(d_pickle.containerCount(), -1) {}

    py::tuple read() {
        const Value root = d_pickle.root();
        std::array<Value, 3> parts{root};  // the first dumps were bare lists
        if (root.type == Value::kDict) parts = fields(root, {"entries", "pg_config", "pg_status"});
        std::vector<Entry> entries;
        int64_t firstId = 0;
        for (const Value entry : list(parts[0])) {
            if (entries.empty()) firstId = integer(fields(entry, {"record_id"})[0], 1);
            entries.push_back(readEntry(entry));
        }
        return py::make_tuple(asBytes(entries), d_kinds.toList(), d_stacks.toList(), firstId,
                              configs(parts[1]), statuses(parts[2]));
    }

  private:
    Entry readEntry(Value entry) {
        const auto [frames, groupId, group, seq, messageSeq, title, created, inputs, inputTypes,
                    outputs, outputTypes, state, completed, retired, oldSeq] =
            fields(entry, {"frames", "pg_id", "process_group", "collective_seq_id", "p2p_seq_id",
                           "profiling_name", "time_created_ns", "input_sizes", "input_dtypes",
                           "output_sizes", "output_dtypes", "state", "time_discovered_completed_ns",
                           "retired", "seq_id"});
        const bool described = group.type == Value::kList;
        d_key.clear();
        append(d_key, described ? itemAt(group, 0) : group);
        append(d_key, described ? itemAt(group, 1) : Value());
        append(d_key, groupId);
        append(d_key, title);
        append(d_key, itemAt(list(inputTypes).empty() ? outputTypes : inputTypes, 0));
        const int64_t position = integer(seq, integer(oldSeq));
        const bool isCompleted = state.type == Value::kText && d_pickle.text(state) == "completed";
        return {position,
                integer(messageSeq, position),
                integer(created),
                integer(completed),
                elements(inputs),
                elements(outputs),
                d_kinds.idOf(d_key),
                stackOf(frames),
                isCompleted,
                integer(retired) != 0};
    }

    // A frame is pickled once and then referred to, so most stacks are known by their frames' ids.
    int32_t stackOf(Value listed) {
        const std::vector<Value>& frames = list(listed);
        const size_t count = std::min(frames.size(), kMostFrames);
        d_frameIds.clear();
        for (size_t at = 0; at < count; ++at) {
            if (frames[at].type != Value::kDict) throw Damaged();
            int32_t& id = d_frameOf[frames[at].number];
            if (id < 0) id = d_frames.idOf(frameText(frames[at]));
            d_frameIds.append(reinterpret_cast<const char*>(&id), sizeof id);
        }
        const int32_t id = d_stacksByFrameIds.idOf(d_frameIds);
        if (id == d_stacks.size()) {
            std::string text;
            for (size_t at = count; at--;) text += frameText(frames[at]);
            d_stacks.idOf(text);
        }
        return id;
    }

    std::string frameText(Value frame) {
        const auto [file, line, name] = fields(frame, {"filename", "line", "name"});
        std::string text;
        append(text, file);
        append(text, {Value::kInteger, 0, integer(line)});
        append(text, name);
        return text;
    }

    int64_t elements(Value shapes) {
        int64_t total = 0;
        for (const Value shape : list(shapes)) {
            int64_t product = 1;
            for (const Value extent : list(shape)) {
                if (__builtin_mul_overflow(product, integer(extent), &product)) return -1;
            }
            if (product < 0 || __builtin_add_overflow(total, product, &total)) return -1;
        }
        return shapes.type == Value::kNone ? -1 : total;
    }

    py::list configs(Value byName) {
        py::list rows;
        const std::vector<Value>& pairs = dict(byName);
        for (size_t at = 0; at < pairs.size(); at += 2) {
            const auto [description, ranks] = fields(pairs[at + 1], {"desc", "ranks"});
            std::string row;
            append(row, pairs[at]);
            append(row, description);
            if (ranks.type == Value::kList) {
                for (const Value rank : list(ranks)) row += std::to_string(integer(rank)) + ' ';
                row += '\0';
            } else {
                append(row, ranks, SIZE_MAX);
            }
            rows.append(py::bytes(row));
        }
        return rows;
    }

    py::dict statuses(Value byId) {
        py::dict rows;
        const std::vector<Value>& pairs = dict(byId);
        for (size_t at = 0; at < pairs.size(); at += 2) {
            const auto [enqueued, completed] =
                fields(pairs[at + 1], {"last_enqueued_collective", "last_completed_collective"});
            rows[py::int_(integer(pairs[at]))] =
                py::make_tuple(integer(enqueued), integer(completed));
        }
        return rows;
    }

    // Each search starts after the last hit, since keys mostly come in the order of `names`.
    template <size_t N>
    std::array<Value, N> fields(Value value, const std::string_view (&names)[N]) {
        std::array<Value, N> found{};
        const std::vector<Value>& pairs = dict(value);
        for (size_t at = 0, next = 0; at < pairs.size(); at += 2) {
            if (pairs[at].type != Value::kText) throw Damaged();
            const std::string_view key = d_pickle.text(pairs[at]);
            for (size_t tried = 0, name = next; tried < N; ++tried, ++name) {
                if (name == N) name = 0;
                if (names[name] != key) continue;
                found[name] = pairs[at + 1];
                next = name + 1;
                break;
            }
        }
        return found;
    }

    // JSON has some numbers as strings.
    int64_t integer(Value value, int64_t ifNone = 0) const {
        if (value.type == Value::kNone) return ifNone;
        if (value.type == Value::kInteger) return value.number;
        if (value.type != Value::kText) throw Damaged();
        const std::string_view text = d_pickle.text(value).substr(0, 32);
        int64_t number = 0;
        if (std::from_chars(text.begin(), text.end(), number).ec != std::errc()) throw Damaged();
        return number;
    }

    // Ends the field with a NUL.
    void append(std::string& out, Value value, size_t longest = kLongestName) {
        if (value.type == Value::kText) {
            const std::string_view text = d_pickle.text(value).substr(0, longest);
            spend(text.size());
            out += text.substr(0, text.find('\0'));
        } else if (value.type != Value::kNone) {
            out += std::to_string(integer(value));
        }
        out += '\0';
    }

    Value itemAt(Value value, size_t index) {
        const std::vector<Value>& items = list(value);
        return index < items.size() ? items[index] : Value();
    }

    const std::vector<Value>& list(Value value) { return items(value, Value::kList); }
    const std::vector<Value>& dict(Value value) { return items(value, Value::kDict); }

    const std::vector<Value>& items(Value value, Value::Type type) {
        const std::vector<Value>& found = d_pickle.items(value, type);
        spend(found.size());
        return found;
    }

    // References let a small file stand for a vast one.
    void spend(size_t work) {
        if (work > d_work) throw Damaged();
        d_work -= work;
    }

    PlainPickle d_pickle;
    size_t d_work;
    std::vector<int32_t> d_frameOf;  // by container id
    Distinct d_kinds, d_frames, d_stacks, d_stacksByFrameIds;
    std::string d_key, d_frameIds;
};

}  // namespace

void bindDumps(py::module_& module) {
    py::register_local_exception<NotPlain>(module, "NotPlain");
    module.def("read_dump", [](std::string_view bytes) { return DumpReader(bytes).read(); });
}

}  // namespace pytracer

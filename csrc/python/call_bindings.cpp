// How the analyser reads and surveys, and the collector writes, a process's calls.
// pytracer/_readers.pyi describes the results.
#include <pybind11/stl.h>

#include "analysis/survey.h"
#include "analysis/timings.h"
#include "python/batch_writer.h"
#include "python/bindings.h"
#include "python/trace_contents.h"
#include "python/work_ahead.h"

namespace py = pybind11;

namespace pytracer {
namespace {

using Table = std::shared_ptr<CallTable>;
using Unlocked = py::call_guard<py::gil_scoped_release>;

template <typename T>
void copyStrided(const py::buffer_info& from, char* to) {
    for (py::ssize_t row = 0; row < from.size; ++row) {
        memcpy(to + row * sizeof(T), static_cast<char*>(from.ptr) + row * from.strides[0],
               sizeof(T));
    }
}

void copy(const py::buffer_info& from, size_t rows, size_t width, void* to) {
    if (from.ndim != 1 || size_t(from.size) != rows || size_t(from.itemsize) != width) {
        throw py::value_error("a column has the wrong shape");
    }
    if (rows && from.strides[0] == from.itemsize) return void(memcpy(to, from.ptr, rows * width));
    const auto each = width == 8   ? copyStrided<int64_t>
                      : width == 4 ? copyStrided<int32_t>
                      : width == 2 ? copyStrided<int16_t>
                                   : copyStrided<int8_t>;
    each(from, static_cast<char*>(to));
}

std::vector<int64_t> numbersIn(const py::buffer& column) {
    const py::buffer_info info = column.request();
    std::vector<int64_t> numbers(info.size);
    copy(info, numbers.size(), sizeof(int64_t), numbers.data());
    return numbers;
}

SplitTable splitsIn(const std::vector<py::buffer>& parts, size_t rows) {
    SplitTable splits{numbersIn(parts.at(0)), numbersIn(parts.at(1)), numbersIn(parts.at(2))};
    bool fits = splits.starts.size() == rows && splits.ends.size() == rows;
    for (size_t row = 0; fits && row < rows; ++row) {
        fits = 0 <= splits.starts[row] && splits.starts[row] <= splits.ends[row] &&
               size_t(splits.ends[row]) <= splits.values.size();
    }
    if (!fits) throw py::value_error("the splits do not fit the calls");
    return splits;
}

Table tableOf(const std::vector<py::buffer>& columns, const std::vector<py::buffer>& splits) {
    auto table = std::make_shared<CallTable>(columns.at(0).request().size);
    for (size_t i = 0; i < CallTable::kWidths.size(); ++i) {
        copy(columns.at(i).request(), table->count, CallTable::kWidths[i], table->column(i));
    }
    table->dropUnknownCodes();
    if (!splits.empty()) table->splits = splitsIn(splits, table->count);
    return table;
}

// A stretch of a file whose outline was read.
struct Stretch {
    using Given = std::tuple<py::buffer, uint64_t, uint64_t, uint64_t>;

    explicit Stretch(const Given& given) : source(std::get<0>(given)) {
        std::tie(std::ignore, identity, start, end) = given;
    }

    // Nothing if the file is no longer the same.
    Table read() const try {
        FileWindow file = source.open(end);
        if (!start) file.read(0, file.size());  // at once
        return identityOf(file, end) == identity ? readCalls(file, start) : nullptr;
    } catch (const Malformed&) {
        return nullptr;
    } catch (const std::system_error&) {
        return nullptr;
    }

    Source source;
    uint64_t identity, start, end;
};

Table callsIn(const Stretch::Given& given) {
    const Stretch stretch(given);
    const py::gil_scoped_release unlocked;
    return stretch.read();
}

py::tuple rowOf(const CallTable& calls, size_t row) {
    if (row >= calls.count) throw py::index_error();
    return py::make_tuple(
        calls.call[row], calls.parent[row], calls.seq[row], calls.countIn[row], calls.countOut[row],
        calls.issuedNs[row], calls.returnedNs[row], calls.waitBeganNs[row], calls.waitEndedNs[row],
        calls.doneNs[row], calls.deviceBeganNs[row], calls.deviceEndedNs[row], calls.group[row],
        calls.peer[row], calls.tag[row], calls.thread[row], calls.site[row], calls.label[row],
        calls.error[row], calls.flags[row], int(calls.layer[row]), int(calls.op[row]),
        int(calls.dtype[row]), int(calls.reduceOp[row]));
}

py::object splitsOf(const CallTable& calls) {
    const SplitTable& own = calls.splits;
    if (own.values.empty()) return py::none();
    return py::make_tuple(asBytes(own.starts), asBytes(own.ends), asBytes(own.values));
}

py::bytes signaturesOf(const CallTable& calls) {
    std::vector<int64_t> signatures(calls.count);
    for (size_t row = 0; row < calls.count; ++row) signatures[row] = calls.signature(row);
    return asBytes(signatures);
}

py::bytes encoded(const CallTable& calls,
                  const std::vector<std::tuple<std::string, int64_t, std::string>>& given) {
    std::vector<EventRow> events;
    for (const auto& [name, timeNs, detail] : given) events.push_back({name, timeNs, detail});
    return encodeBatch(calls, events);
}

py::object meetingsOf(const Meetings& meetings, int64_t group) {
    const Meetings::OfGroup* own = meetings.of(group);
    if (!own) return py::none();
    return py::make_tuple(asBytes(*own->positions), asBytes(own->samples));
}

py::bytes sampleOf(const Meetings& meetings, int64_t group, std::string_view positions) {
    std::vector<int64_t> wanted(positions.size() / sizeof(int64_t));
    std::copy_n(positions.data(), wanted.size() * sizeof(int64_t), (char*)wanted.data());
    return asBytes(meetings.sample(group, wanted.data(), wanted.size()));
}

Context contextIn(const py::tuple& given) {
    Context context{given[0].cast<int64_t>(),
                    uint16_t(given[1].cast<int64_t>()),
                    given[2].cast<std::vector<int64_t>>(),
                    given[3].cast<size_t>(),
                    given[4].cast<bool>(),
                    given[5].cast<bool>(),
                    {}};
    for (const auto& status : given[6].cast<std::vector<std::array<int64_t, 4>>>()) {
        context.watchdog.push_back({status[0], status[1], status[2], status[3]});
    }
    return context;
}

std::unique_ptr<Survey> surveyOf(Table calls, const py::tuple& given) {
    const Context context = contextIn(given);
    const py::gil_scoped_release unlocked;
    return std::make_unique<Survey>(std::move(calls), context);
}

py::tuple summaryOf(const Survey& survey) {
    const Progress& progress = survey.progress;
    py::object failure = py::none(), standstill = py::none();
    if (const auto& own = progress.firstFailure) {
        failure = py::make_tuple(own->doneNs, own->failedCall);
    }
    if (const auto& own = progress.standstill) {
        standstill = py::make_tuple(own->answeredNs, own->movedNs);
    }
    return py::make_tuple(progress.flagsSeen, progress.unsummed, progress.activeNs,
                          progress.usualWaitNs, progress.isEndUnknown, failure, standstill);
}

py::list pendingOf(const Survey& survey) {
    py::list found;
    for (const Pending& own : survey.progress.pending) {
        py::object device = py::none();
        if (own.device) device = py::make_tuple(own.device->beganNs, own.movedNs);
        found.append(py::make_tuple(own.outcome.row, own.outcome.doneNs, own.outcome.failedCall,
                                    own.isInside, own.endsBackward, own.threadWentNs, device));
    }
    return found;
}

py::list partsOf(const Survey& survey) {
    py::list found;
    for (const auto& [group, own] : survey.parts) {
        found.append(py::make_tuple(group, own.issuedNs, own.thread, py::tuple(py::cast(own.spans)),
                                    own.finished, asBytes(*own.positions), asBytes(*own.signatures),
                                    asBytes(own.messageRows), asBytes(own.exchangeRows)));
    }
    return found;
}

class Surveys {
  public:
    using Requests = std::vector<std::pair<Stretch::Given, py::tuple>>;

    explicit Surveys(const Requests& requests) {
        std::vector<uint64_t> bytes;
        for (const auto& [stretch, context] : requests) {
            d_files.append(std::get<0>(stretch));
            bytes.push_back(d_tasks.emplace_back(stretch, contextIn(context)).first.end);
        }
        d_work.emplace(std::move(bytes), kMostAhead, [this](size_t number, uint64_t& held) {
            const auto& [stretch, context] = d_tasks[number];
            Table calls = stretch.read();
            auto survey = calls ? std::make_unique<Survey>(std::move(calls), context) : nullptr;
            held = survey ? survey->bytes() : 0;
            return survey;
        });
    }

    std::unique_ptr<Survey> next() { return nextOf(*d_work); }

  private:
    static constexpr Lead kMostAhead{256, 32 << 20};

    py::list d_files;  // keeps what the tasks point to
    std::vector<std::pair<Stretch, Context>> d_tasks;
    std::optional<WorkAhead<std::unique_ptr<Survey>>> d_work;
};

template <typename T>
py::buffer_info viewOf(const T* values, size_t count) {
    return {reinterpret_cast<const uint8_t*>(values), py::ssize_t(count * sizeof(T))};
}

}  // namespace

void bindCalls(py::module_& module) {
    module.def("read_calls", &callsIn);
    py::class_<CallTable, Table>(module, "CallTable", py::buffer_protocol())
        .def(py::init(&tableOf))
        .def_buffer([](CallTable& calls) { return viewOf(calls.column(0), calls.bytes()); })
        .def("__len__", [](const CallTable& calls) { return calls.count; })
        .def("row", &rowOf)
        .def("take", [](const CallTable& calls,
                        const py::buffer& rows) { return calls.take(numbersIn(rows)); })
        .def("encode", &encoded)
        .def("splits", &splitsOf)
        .def("signatures", &signaturesOf)
        .def(
            "meetings", [](const CallTable& calls) { return Meetings(calls, 0); }, Unlocked())
        .def("timings", [](const CallTable& calls) { return Timings(calls, 0); }, Unlocked());
    py::class_<Timings>(module, "Timings", py::buffer_protocol()).def_buffer([](Timings& own) {
        return viewOf(own.timed.data(), own.timed.size());
    });
    py::class_<Meetings>(module, "Meetings").def("of", &meetingsOf).def("sample", &sampleOf);
    py::class_<Survey>(module, "Survey")
        .def(py::init(&surveyOf))
        .def_readonly("calls", &Survey::calls)
        .def_readonly("meetings", &Survey::meetings)
        .def("summary", &summaryOf)
        .def("pending", &pendingOf)
        .def("parts", &partsOf)
        .def("has_thread", [](const Survey& own, int64_t thread) {
            return own.progress.lastIssuedByThread.count(thread) > 0;
        });
    py::class_<Surveys>(module, "Surveys")
        .def(py::init<const Surveys::Requests&>())
        .def("__next__", &Surveys::next);
}

}  // namespace pytracer

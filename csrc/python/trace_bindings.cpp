// How the analyser reads the outlines of trace files. pytracer/_readers.pyi describes the results.
#include <pybind11/stl.h>

#include <atomic>
#include <map>
#include <system_error>

#include "analysis/survey.h"
#include "python/bindings.h"
#include "python/checksum.h"
#include "python/shared_texts.h"
#include "python/trace_contents.h"
#include "python/work_ahead.h"

namespace py = pybind11;

namespace pytracer {
namespace {

constexpr uint64_t kReadAtOnceBytes = 1 << 20;  // an outline goes back to the start and the end

// How far a file was read before: its identity, its whole bytes and its events.
using Bookmark = std::optional<std::tuple<uint64_t, uint64_t, int64_t>>;

struct FileOutline {
    std::string header, layout;
    Outline outline;
    uint64_t wholeBytes, size, identity;
    bool isSequel;
    std::unique_ptr<Survey> survey;
};

// Of the batches from `start` on.
FileOutline outlineOf(FileWindow& file, bool sketches, uint64_t start, int64_t eventsBefore) {
    ArrowStream stream(file, true);
    FileOutline found{stream.header(), stream.layout(), {}, 0, file.size(), 0, start > 0, {}};
    if (!hasCallColumns(stream)) return found;
    stream.skipTo(start);
    found.outline = readOutline(file, stream, sketches, eventsBefore);
    found.wholeBytes = stream.wholeBytes();
    found.identity = identityOf(file, found.wholeBytes);
    return found;
}

FileOutline outlineOf(FileWindow& file, const Bookmark& bookmark, bool sketches) {
    if (bookmark) {
        const auto [identity, start, events] = *bookmark;
        if (start <= file.size() && identityOf(file, start) == identity) {
            FileOutline sequel = outlineOf(file, false, start, events);
            if (!sequel.outline.hasCalls && sequel.wholeBytes == file.size()) return sequel;
        }
    }
    if (file.size() <= kReadAtOnceBytes) file.read(0, file.size());
    return outlineOf(file, sketches, 0, 0);
}

// Whether its calls are in memory and sound, and no event gives them a Context of their own.
bool isPlain(const FileOutline& found) {
    const auto& events = found.outline.events;
    return found.size <= kReadAtOnceBytes && found.wholeBytes == found.size &&
           found.outline.hasCalls && !events.count("past") && !events.count("pg_status");
}

class Outlines {
  public:
    Outlines(const std::vector<py::buffer>& files, std::vector<Bookmark> bookmarks, bool sketches,
             int64_t surveyBytes)
        : d_files(files),
          d_sources(files.begin(), files.end()),
          d_bookmarks(std::move(bookmarks)),
          d_sketches(sketches),
          d_surveyBytesLeft(surveyBytes),
          d_work(std::vector<uint64_t>(files.size()), kMostAhead,
                 [this](size_t number, uint64_t& bytes) { return read(number, bytes); }) {}

    py::tuple next() {
        FileOutline found = nextOf(d_work);
        py::object sketch = py::none();
        if (const auto& texts = found.outline.sketch) {
            sketch = py::make_tuple(texts->past, texts->blocks, texts->recent);
        }
        const Bookmark end({found.identity, found.wholeBytes, found.outline.eventCount});
        return py::make_tuple(decoded(found.header), py::bytes(found.layout), byName(found.outline),
                              found.outline.batches, found.outline.lastCallNs, end, found.size,
                              sketch, found.isSequel, std::move(found.survey));
    }

  private:
    static constexpr Lead kMostAhead{1024, 6 << 20};  // about what is read while Python imports

    struct Known {
        py::str name;
        Series series;
        py::tuple texts;
    };

    FileOutline read(size_t number, uint64_t& bytes) {
        FileWindow file = d_sources[number].open(UINT64_MAX);
        FileOutline found = outlineOf(file, d_bookmarks.at(number), d_sketches);
        for (const auto& [name, series] : found.outline.events) bytes += series.texts.size();
        if (d_surveyBytesLeft > 0 && isPlain(found)) {
            found.survey = std::make_unique<Survey>(readCalls(file, 0), Context());
            d_surveyBytesLeft -= found.survey->bytes();
        }
        return found;
    }

    py::dict byName(Outline& outline) {
        py::dict result;
        for (auto& [name, series] : outline.events) {
            const auto [found, isNew] = d_previous.try_emplace(name);
            Known& known = found->second;
            if (isNew) known.name = decoded(name);
            if (series.ends != known.series.ends || series.texts != known.series.texts) {
                known.texts = textsOf(series);
            }
            result[known.name] =
                py::make_tuple(known.texts, asBytes(series.timesAndPlaces), series.latestNs);
            known.series = std::move(series);
        }
        return result;
    }

    py::tuple textsOf(const Series& series) {
        py::tuple texts(series.ends.size());
        for (size_t i = 0, start = 0; i < series.ends.size(); start = series.ends[i++]) {
            texts[i] = d_texts.of({series.texts.data() + start, series.ends[i] - start});
        }
        return texts;
    }

    std::vector<py::buffer> d_files;  // keeps the contents of those in memory
    std::vector<Source> d_sources;
    std::vector<Bookmark> d_bookmarks;
    const bool d_sketches;
    std::atomic<int64_t> d_surveyBytesLeft;
    SharedTexts d_texts;
    std::map<std::string, Known> d_previous;  // by name
    WorkAhead<FileOutline> d_work;
};

void translate(std::exception_ptr error) {
    try {
        std::rethrow_exception(error);
    } catch (const std::system_error& failed) {
        errno = failed.code().value();
        PyErr_SetFromErrno(PyExc_OSError);
    } catch (const Malformed& malformed) {
        PyErr_SetString(PyExc_ValueError, malformed.what());
    }
}

}  // namespace

void bindTraces(py::module_& module) {
    py::register_local_exception_translator(translate);
    py::class_<Outlines>(module, "Outlines")
        .def(py::init<const std::vector<py::buffer>&, std::vector<Bookmark>, bool, int64_t>())
        .def("__next__", &Outlines::next);
    module.def("with_checksum",
               [](std::string_view message) { return py::bytes(withChecksum(message)); });
}

}  // namespace pytracer

// How the analyser reads the outlines of trace files. pytracer/_readers.pyi describes the results.
#include <pybind11/stl.h>

#include <map>
#include <system_error>

#include "python/bindings.h"
#include "python/checksum.h"
#include "python/shared_texts.h"
#include "python/trace_contents.h"
#include "python/work_ahead.h"

namespace py = pybind11;

namespace pytracer {
namespace {

// The events of one name.
struct Series {
    std::vector<HashedText> texts;
    std::vector<int64_t> timesAndPlaces;
    int64_t latestNs = INT64_MIN;
};

struct FileOutline {
    std::string header;
    std::optional<std::map<std::string, Series>> events;
    Outline outline;
    uint64_t wholeBytes, size, inode;
};

FileOutline outlineOf(const Source& source, const std::string& layout, bool sketches) {
    FileWindow file = source.open(UINT64_MAX);
    ArrowStream stream(file, true);
    FileOutline found{stream.header(), {}, {}, 0, file.size(), file.inode()};
    if (stream.layout() != layout) return found;
    found.outline = readOutline(file, stream, sketches);
    found.wholeBytes = stream.wholeBytes();
    found.events.emplace();
    int64_t place = 0;
    for (StoredEvent& event : std::exchange(found.outline.events, {})) {
        Series& series = (*found.events)[event.name];
        series.texts.emplace_back(std::move(event.detail));
        series.timesAndPlaces.insert(series.timesAndPlaces.end(), {event.timeNs, place++});
        series.latestNs = std::max(series.latestNs, event.timeNs);
    }
    return found;
}

class Outlines {
  public:
    Outlines(const std::vector<py::buffer>& files, const std::string& layout, bool sketches)
        : d_files(files),
          d_sources(files.begin(), files.end()),
          d_work(std::vector<uint64_t>(files.size()), [this, layout, sketches](size_t number) {
              return outlineOf(d_sources[number], layout, sketches);
          }) {}

    py::tuple next() {
        FileOutline found = nextOf(d_work);
        py::object events = py::none(), sketch = py::none();
        if (found.events) events = byName(*found.events);
        if (const auto& texts = found.outline.sketch) {
            sketch = py::make_tuple(texts->past, texts->blocks, texts->recent);
        }
        return py::make_tuple(decoded(found.header), events, found.outline.batches,
                              found.outline.lastCallNs, found.wholeBytes, found.size, found.inode,
                              sketch);
    }

  private:
    py::dict byName(std::map<std::string, Series>& events) {
        py::dict result;
        for (auto& [name, series] : events) {
            py::tuple texts(series.texts.size());
            for (size_t i = 0; i < series.texts.size(); ++i) {
                texts[i] = d_texts.of(std::move(series.texts[i]));
            }
            py::tuple& previous = d_previous[name];
            if (!texts.equal(previous)) previous = texts;
            result[d_texts.of(HashedText(name))] =
                py::make_tuple(previous, asBytes(series.timesAndPlaces), series.latestNs);
        }
        return result;
    }

    std::vector<py::buffer> d_files;  // keeps the contents of those in memory
    std::vector<Source> d_sources;
    SharedTexts d_texts;
    std::map<std::string, py::tuple> d_previous;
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
        .def(py::init<const std::vector<py::buffer>&, const std::string&, bool>())
        .def("__next__", &Outlines::next);
    module.def("with_checksum",
               [](std::string_view message) { return py::bytes(withChecksum(message)); });
}

}  // namespace pytracer

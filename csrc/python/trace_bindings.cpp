// How the analyser reads a trace file. pytracer/_readers.pyi describes the results.
#include <fcntl.h>
#include <pybind11/stl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "python/bindings.h"
#include "python/checksum.h"
#include "python/trace_contents.h"

namespace py = pybind11;

namespace pytracer {
namespace {

py::str decoded(const std::string& text) {
    PyObject* result = PyUnicode_DecodeUTF8(text.data(), text.size(), "replace");
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::str>(result);
}

FileWindow windowOn(const py::buffer& source, uint64_t limit) {
    const py::buffer_info info = source.request();
    const std::string_view bytes(static_cast<const char*>(info.ptr), info.size);
    if (py::isinstance<py::bytes>(source)) return FileWindow(std::string(bytes), limit);
    return FileWindow(bytes.substr(0, limit));
}

py::tuple outlineOf(const py::buffer& source, const std::string& layout, bool sketches) {
    FileWindow file = windowOn(source, UINT64_MAX);
    ArrowStream stream(file, true);
    py::object events = py::none(), sketch = py::none();
    Outline outline;
    if (stream.layout() == layout) {
        {
            const py::gil_scoped_release unlocked;
            outline = readOutline(file, stream, sketches);
        }
        py::list list;
        for (const StoredEvent& event : outline.events) {
            list.append(py::make_tuple(decoded(event.name), event.timeNs, decoded(event.detail)));
        }
        events = list;
    }
    if (const auto& texts = outline.sketch) {
        sketch = py::make_tuple(texts->past, texts->blocks, texts->recent);
    }
    return py::make_tuple(decoded(stream.header()), events, outline.batches, outline.lastCallNs,
                          stream.wholeBytes(), file.size(), file.inode(), sketch);
}

py::tuple callsOf(const py::buffer& source, const std::string& layout, uint64_t start,
                  uint64_t limit, const std::string& codeCounts) {
    FileWindow file = windowOn(source, limit);
    std::optional<py::gil_scoped_release> unlocked(std::in_place);
    if (!start) file.read(0, file.size());
    ArrowStream stream(file, false);
    const std::vector<size_t>& widths = stream.widths();
    if (stream.layout() != layout) throw Malformed();
    stream.skipTo(start);
    file.read(start, file.size() - start);
    const LatestRows rows(file, stream);
    unlocked.reset();

    size_t rowBytes = 0;
    for (size_t width : widths) rowBytes += width;
    py::bytes columns(nullptr, rows.count() * rowBytes);
    char* out = PyBytes_AS_STRING(columns.ptr());
    for (size_t column = 0; column < widths.size(); out += rows.count() * widths[column++]) {
        rows.copyColumn(column, widths[column], out);
        if (const uint8_t codes = codeCounts.at(column)) {
            std::transform(out, out + rows.count(), out,
                           [codes](uint8_t code) { return code < codes ? code : 0; });
        }
    }
    const SplitTable splits = rows.splits();
    return py::make_tuple(file.inode(), rows.count(), columns, asBytes(splits.starts),
                          asBytes(splits.ends), asBytes(splits.values));
}

void willRead(const std::vector<std::string>& paths, off_t bytes) {
    for (const std::string& path : paths) {
        struct stat status;
        if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
        const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
        if (descriptor < 0) continue;
        posix_fadvise(descriptor, 0, bytes, POSIX_FADV_WILLNEED);
        close(descriptor);
    }
}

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
    module.def("read_outline", &outlineOf);
    module.def("read_calls", &callsOf);
    module.def("with_checksum",
               [](std::string_view message) { return py::bytes(withChecksum(message)); });
    module.def("will_read", &willRead, py::call_guard<py::gil_scoped_release>());
}

}  // namespace pytracer

// pytracer._readers, and how the collector reads a ring with it. It needs neither numpy nor
// pyarrow, so a new collector can start draining before they have loaded.
#include <fcntl.h>
#include <pybind11/stl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <string>

#include "python/bindings.h"
#include "python/call_log.h"
#include "python/ring_reader.h"

namespace py = pybind11;

namespace pytracer {
namespace {

class Mapping {
  public:
    explicit Mapping(const std::string& path) {
        const int fd = open(path.c_str(), O_RDWR | O_CLOEXEC);
        struct stat status{};
        if (fd >= 0 && fstat(fd, &status) == 0 && status.st_size > off_t{kRingHeaderBytes}) {
            d_bytes = status.st_size;
            d_memory = mmap(nullptr, d_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        }
        if (fd >= 0) close(fd);
        if (d_memory != MAP_FAILED && isRing()) return;
        if (d_memory != MAP_FAILED) munmap(d_memory, d_bytes);
        throw py::value_error(path + " is not a ring of this version, or not yet");
    }
    Mapping(const Mapping&) = delete;
    ~Mapping() { munmap(d_memory, d_bytes); }

    void* memory() const { return d_memory; }

  private:
    bool isRing() const {
        const auto* header = static_cast<const RingHeader*>(d_memory);
        return __atomic_load_n(&header->magic, __ATOMIC_ACQUIRE) == kRingMagic &&
               header->version == kRingVersion &&
               kRingHeaderBytes + sizeof(Slot) * header->capacity == d_bytes;
    }

    void* d_memory = MAP_FAILED;
    size_t d_bytes = 0;
};

// Frees the saved part of a journal. Its first line, which says whose it is, stays.
void releaseJournal(const std::string& path, off_t savedBytes) {
    constexpr off_t kKept = 16384;
    const int fd = savedBytes > kKept ? open(path.c_str(), O_WRONLY | O_CLOEXEC) : -1;
    if (fd < 0) return;
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, kKept, savedBytes - kKept);
    close(fd);
}

class Ring {
  public:
    explicit Ring(const std::string& path) : d_mapping(path), d_reader(d_mapping.memory()) {}

    size_t drain(bool writerIsGone) {
        d_reader.drain(writerIsGone, [&](uint64_t ticket, const Payload& record) {
            d_log.add(ticket, record);
            d_progress += record.kind != RecordKind::Call || record.call.op != Op::Landmark;
        });
        return d_log.changedCount();
    }

    py::tuple take() {
        return py::make_tuple(d_log.takeChanges(), d_reader.takeLost(), d_reader.next());
    }

    void adopt(const std::string& bytes, std::vector<int64_t> splits) {
        if (bytes.size() != sizeof(Row)) throw py::value_error("not one row");
        Row row;
        memcpy(&row, bytes.data(), sizeof row);
        d_log.adopt(row, std::move(splits));
    }

    void saved(uint64_t ticket, uint64_t journalBytes) {
        __atomic_store_n(&header().savedTicket, ticket, __ATOMIC_RELEASE);
        __atomic_store_n(&header().savedJournalBytes, journalBytes, __ATOMIC_RELEASE);
    }

    void beat(int64_t now) { __atomic_store_n(&header().collectorSeenNs, now, __ATOMIC_RELAXED); }

    void warn(const std::string& text) {
        header().warning[text.copy(header().warning, sizeof header().warning - 1)] = '\0';
        __atomic_store_n(&header().warningReady, 1, __ATOMIC_RELEASE);
    }

    uint32_t capacity() const { return header().capacity; }
    uint64_t progress() const { return d_progress; }
    int64_t polledNs() const { return __atomic_load_n(&header().polledNs, __ATOMIC_ACQUIRE); }
    int64_t lastSeenNs() const { return d_log.lastSeenNs(); }
    uint64_t savedJournalBytes() const { return header().savedJournalBytes; }

  private:
    RingHeader& header() const { return d_reader.header(); }

    Mapping d_mapping;
    RingReader d_reader;
    CallLog d_log;
    uint64_t d_progress = 0;  // records read, landmarks aside
};

}  // namespace
}  // namespace pytracer

PYBIND11_MODULE(_readers, module) {
    using pytracer::Ring;
    pytracer::bindTraces(module);
    pytracer::bindCalls(module);
    pytracer::bindDumps(module);
    module.def("release_journal", &pytracer::releaseJournal);
    py::class_<Ring>(module, "Ring")
        .def(py::init<const std::string&>())
        .def("drain", &Ring::drain)
        .def("take", &Ring::take)
        .def("adopt", &Ring::adopt)
        .def("saved", &Ring::saved)
        .def("beat", &Ring::beat)
        .def("warn", &Ring::warn)
        .def_property_readonly("capacity", &Ring::capacity)
        .def_property_readonly("progress", &Ring::progress)
        .def_property_readonly("polled_ns", &Ring::polledNs)
        .def_property_readonly("last_seen_ns", &Ring::lastSeenNs)
        .def_property_readonly("saved_journal_bytes", &Ring::savedJournalBytes);
}

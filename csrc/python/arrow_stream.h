// Walks the batches of a trace file: fixed-width columns, then `splits`, `event` and `detail`.
// A collector appends two batches a second, and pyarrow needs a hundred times as long for each.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "python/flat_table.h"

namespace pytracer {

// Not mapped: a file that shrinks under a mapping kills its reader.
class FileWindow {
  public:
    // Throws std::system_error. Bytes from `limit` on are ignored.
    FileWindow(const std::string& path, uint64_t limit);
    // Over contents that the caller keeps.
    explicit FileWindow(std::string_view contents);
    FileWindow(const FileWindow&) = delete;
    ~FileWindow();

    uint64_t size() const { return d_size; }
    uint64_t inode() const { return d_inode; }

    // Valid until a later call asks for bytes outside those that this one read.
    std::string_view read(uint64_t offset, uint64_t length);

  private:
    int d_descriptor = -1;
    std::string_view d_contents;
    uint64_t d_size = 0;
    uint64_t d_inode = 0;
    std::unique_ptr<char[]> d_storage;
    uint64_t d_capacity = 0;
    uint64_t d_start = 0;
    uint64_t d_length = 0;
};

struct Extent {
    uint64_t offset;  // in the file
    uint64_t length;
};

struct Ragged {
    Extent offsets;  // one more than there are rows
    Extent values;
};

struct Batch {
    uint64_t rows;
    Extent body;
    std::vector<Extent> columns;
    Ragged splits, event, detail;
};

class ArrowStream {
  public:
    // Throws Malformed unless the file starts with a schema. If that has a checksum, all messages
    // must. `verifies` is false for bytes that an earlier pass has checked.
    ArrowStream(FileWindow& file, bool verifies);

    // The schema's "pytracer" metadata, or nothing.
    const std::string& header() const { return d_header; }
    // As in "call:8 parent:8 ... splits:list event:text detail:text".
    const std::string& layout() const { return d_layout; }
    const std::vector<size_t>& widths() const { return d_widths; }

    // False at the end, and at a batch that is cut off or damaged.
    bool next(Batch& batch);
    // Goes on from a batch whose place an earlier pass found.
    void skipTo(uint64_t start);
    // How much of the file the batches so far account for.
    uint64_t wholeBytes() const { return d_wholeBytes; }

  private:
    struct Message {
        uint8_t kind;
        FlatTable header;
        Extent body;
    };

    std::optional<Message> nextMessage();
    void verify(uint64_t start, uint32_t length, uint64_t bodyLength);
    void readSchema(const FlatTable& schema);
    void readBatch(const Message& message, Batch& batch) const;

    FileWindow& d_file;
    bool d_verifies;
    bool d_hasChecksums = false;
    uint64_t d_position = 0;
    uint64_t d_wholeBytes = 0;
    std::string d_header, d_layout;
    std::vector<size_t> d_widths;
};

}  // namespace pytracer

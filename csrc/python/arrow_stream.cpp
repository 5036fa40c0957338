#include "python/arrow_stream.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "python/checksum.h"

namespace pytracer {
namespace {

constexpr uint64_t kSmallestRead = 1 << 16;  // holds several small batches
constexpr uint32_t kContinuation = 0xffffffff;
constexpr size_t kMostColumns = 256;

// Field numbers and enumerators of Arrow's Message.fbs and Schema.fbs.
enum MessageField { kMessageKind = 1, kMessageHeader, kBodyLength };
enum MessageKind { kSchema = 1, kDictionaryBatch, kRecordBatch };
enum SchemaField { kBigEndian, kFields, kMetadata };
enum ColumnField { kName, kTypeKind = 2, kType, kDictionary };
enum TypeKind { kInt = 2, kUtf8 = 5, kList = 12 };
enum BatchField { kRows, kBuffers = 2, kCompression };
constexpr int kBitWidth = 0, kIndexType = 1, kKey = 0, kValue = 1;

[[noreturn]] void throwErrno() {
    throw std::system_error(errno, std::generic_category());
}

}  // namespace

FileWindow::FileWindow(const std::string& path, uint64_t limit)
    : d_descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (d_descriptor < 0) throwErrno();
    struct stat status;
    if (fstat(d_descriptor, &status) != 0) return;
    d_size = std::min<uint64_t>(status.st_size, limit);
    d_inode = status.st_ino;
}

FileWindow::FileWindow(std::string_view contents) : d_contents(contents), d_size(contents.size()) {}

FileWindow::~FileWindow() {
    if (d_descriptor >= 0) close(d_descriptor);
}

std::string_view FileWindow::read(uint64_t offset, uint64_t length) {
    if (offset > d_size || length > d_size - offset) throw Malformed();
    if (length == 0) return {};
    if (d_descriptor < 0) return slice(d_contents, offset, length);
    if (offset < d_start || offset + length > d_start + d_length) {
        const uint64_t wanted = std::min(std::max(length, kSmallestRead), d_size - offset);
        if (wanted > d_capacity) d_storage.reset(new char[d_capacity = wanted]);
        for (d_start = offset, d_length = 0; d_length < wanted;) {
            const ssize_t got =
                pread(d_descriptor, &d_storage[d_length], wanted - d_length, offset + d_length);
            if (got == 0) break;
            if (got < 0 && errno != EINTR) throwErrno();
            if (got > 0) d_length += got;
        }
    }
    return slice({d_storage.get(), d_length}, offset - d_start, length);
}

ArrowStream::ArrowStream(FileWindow& file, bool verifies) : d_file(file), d_verifies(verifies) {
    const std::optional<Message> first = nextMessage();
    if (!first || first->kind != kSchema) throw Malformed();
    readSchema(first->header);
}

bool ArrowStream::next(Batch& batch) {
    try {
        while (const std::optional<Message> message = nextMessage()) {
            if (message->kind == kDictionaryBatch) continue;  // the codes are fixed
            readBatch(*message, batch);
            d_wholeBytes = d_position;
            return true;
        }
        d_wholeBytes = d_position;
    } catch (const Malformed&) {
        // The caller sees that not all of the file was read.
    }
    return false;
}

void ArrowStream::skipTo(uint64_t start) {
    d_position = std::max(d_position, start);
}

std::optional<ArrowStream::Message> ArrowStream::nextMessage() {
    if (d_position == d_file.size()) return std::nullopt;
    const std::string_view prefix = d_file.read(d_position, 8);
    const uint32_t length = valueAt<uint32_t>(prefix, 4);
    if (valueAt<uint32_t>(prefix, 0) != kContinuation) throw Malformed();
    d_position += 8;
    if (length == 0) return std::nullopt;  // the end marker
    const uint64_t start = d_position;
    const Extent body{start + length,
                      FlatTable::root(d_file.read(start, length)).scalar<uint64_t>(kBodyLength)};
    if (body.length > d_file.size() - body.offset) throw Malformed();
    if (d_verifies) verify(start, length, body.length);
    d_position = body.offset + body.length;
    const FlatTable message = FlatTable::root(d_file.read(start, length));
    return Message{message.scalar<uint8_t>(kMessageKind), message.table(kMessageHeader), body};
}

void ArrowStream::verify(uint64_t start, uint32_t length, uint64_t bodyLength) {
    const uint64_t described = length < kChecksumBytes ? 0 : length - kChecksumBytes;
    const bool hasChecksum =
        d_file.read(start + described, kChecksumMarker.size()) == kChecksumMarker;
    if (d_hasChecksums && !hasChecksum) throw Malformed();
    if (!(d_hasChecksums = hasChecksum)) return;
    const std::string_view whole = d_file.read(start, length + bodyLength);
    const auto stored = valueAt<uint64_t>(whole, described + kChecksumMarker.size());
    if (stored != checksumOf(whole.substr(0, described), whole.substr(length))) throw Malformed();
}

void ArrowStream::readSchema(const FlatTable& schema) {
    if (schema.scalar<int16_t>(kBigEndian)) throw Malformed();
    for (size_t i = 0, count = schema.tableCount(kMetadata); i < count; ++i) {
        const FlatTable pair = schema.tableAt(kMetadata, i);
        if (pair.vector(kKey) == "pytracer") d_header = pair.vector(kValue);
    }
    for (size_t i = 0, count = std::min(schema.tableCount(kFields), kMostColumns); i < count; ++i) {
        const FlatTable column = schema.tableAt(kFields, i);
        const auto kind = column.scalar<uint8_t>(kTypeKind);
        d_layout.append(i ? " " : "").append(column.vector(kName).substr(0, 64)).append(":");
        if (kind == kInt || column.has(kDictionary)) {
            const FlatTable type = column.has(kDictionary)
                                       ? column.table(kDictionary).table(kIndexType)
                                       : column.table(kType);
            d_widths.push_back(type.scalar<uint32_t>(kBitWidth) / 8);
            d_layout += std::to_string(d_widths.back());
        } else {
            d_layout += kind == kList ? "list" : kind == kUtf8 ? "text" : "other";
        }
    }
}

void ArrowStream::readBatch(const Message& message, Batch& batch) const {
    if (message.kind != kRecordBatch || message.header.has(kCompression)) throw Malformed();
    batch.body = message.body;
    batch.rows = message.header.scalar<uint64_t>(kRows);
    if (batch.rows > message.body.length) throw Malformed();
    const std::string_view buffers = message.header.vector(kBuffers, sizeof(Extent));
    size_t index = 0;
    auto take = [&](uint64_t least) {
        const auto extent = valueAt<Extent>(buffers, index++ * sizeof(Extent));
        if (extent.offset > message.body.length ||
            extent.length > message.body.length - extent.offset || extent.length < least) {
            throw Malformed();
        }
        return Extent{message.body.offset + extent.offset, extent.length};
    };
    auto takeAfterNulls = [&](uint64_t least) {
        ++index;
        return take(least);
    };
    batch.columns.resize(d_widths.size());
    Extent* column = batch.columns.data();
    for (size_t width : d_widths) *column++ = takeAfterNulls(batch.rows * width);
    const uint64_t offsetBytes = batch.rows ? 4 * (batch.rows + 1) : 0;
    batch.splits = {takeAfterNulls(offsetBytes), takeAfterNulls(0)};
    batch.event = {takeAfterNulls(offsetBytes), take(0)};
    batch.detail = {takeAfterNulls(offsetBytes), take(0)};
}

}  // namespace pytracer

// The layout of a ring: the one place that the recorder and the collector both depend on.
// Enumerators are stored in traces, so new ones go at the end. pytracer/trace/vocabulary.py has
// their names.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pytracer {

constexpr uint64_t kRingMagic = 0x474e495254595001;
constexpr uint32_t kRingVersion = 1;

enum class Layer : uint8_t { Torch, Nccl, Hccl, Host };

enum class Op : uint8_t {
    Unknown,
    AllReduce,
    Broadcast,
    Reduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Gather,
    Scatter,
    Barrier,
    MonitoredBarrier,
    Coalesced,
    Send,
    Recv,
    CommInit,
    CommDestroy,
    Step,
    Span,
    GraphLaunch,  // of a graph that holds no collective
    Landmark,     // its tag says which
};

enum class Landmark : uint8_t { Batch = 1, DataEnd, Forward, Backward, ZeroGrad, SyncedMetric };

enum class Dtype : uint8_t {
    Unknown,
    Bool,
    Int8,
    Uint8,
    Int16,
    Uint16,
    Int32,
    Uint32,
    Int64,
    Uint64,
    Int128,
    Float16,
    Bfloat16,
    Float32,
    Float64,
    Complex32,
    Complex64,
    Complex128,
    Float8E4M3,
    Float8E5M2,
    Float8Other,
};

enum class ReduceOp : uint8_t { None, Sum, Avg, Product, Min, Max, And, Or, Xor, Custom };

enum Flag : uint16_t {
    kAsync = 1,           // the caller did not ask to block
    kCoalesced = 2,       // several tensors in one call, or a call inside a library group
    kInBackward = 4,      // issued during backward(), which waits for it before it returns
    kCaptured = 8,        // issued during graph capture, so it did not run
    kWatched = 16,        // its end is recorded, so no end means not finished
    kRejected = 32,       // refused before any peer could see it; holds no position
    kDeviceTimed = 64,    // timed device marks were queued around it
    kDeviceMarked = 128,  // untimed ones were, so its device times are those of a later poll
    kReplay = 256,        // the launch of a graph that holds collectives
};

// What can happen to a call after it was issued.
enum class Mark : uint8_t {
    Returned,     // the call gave control back
    WaitBegan,    // a thread blocked on it
    WaitEnded,    // that thread went on; value: 1 if that shows the call to be done
    Done,         // it finished, well or badly
    Failed,       // value: the library's result code, or -1
    DeviceBegan,  // the stream reached it; the time is on the host's clock
    DeviceEnded,
    Parent,      // value: the torch-level call that caused it
    Label,       // value: the id of a "label" event
    Flags,       // value: flags to add
    Source,      // an any-source receive learnt its peer (value) and position (extra)
    ClearFlags,  // value: flags to remove
};

constexpr int32_t kNoPeer = -1;
constexpr int32_t kNoGroup = -1;
constexpr int64_t kUnknownCount = -1;

enum class RecordKind : uint8_t { Call = 1, Mark, Splits };

struct CallRecord {
    RecordKind kind;
    Layer layer;
    Op op;
    Dtype dtype;
    ReduceOp reduceOp;
    uint8_t hasSplits;  // SplitsRecords follow at once
    uint16_t flags;
    int64_t timeNs;
    int32_t group;
    uint32_t seq;
    int64_t countIn;
    int64_t countOut;
    int32_t site;
    int32_t thread;
    int32_t peer;
    int32_t tag;
};

struct MarkRecord {
    RecordKind kind;
    Mark mark;
    int64_t timeNs;
    uint64_t call;
    int64_t value;
    int64_t extra;
};

constexpr size_t kSplitsPerRecord = 6;

struct SplitsRecord {
    RecordKind kind;
    uint32_t remaining;  // counts in this record and the following ones
    int64_t counts[kSplitsPerRecord];
};

constexpr size_t kPayloadWords = 7;

union Payload {
    uint64_t words[kPayloadWords];
    RecordKind kind;
    CallRecord call;
    MarkRecord mark;
    SplitsRecord splits;
};

// The seal depends on the ticket and the payload, so a reader can tell a finished record from an
// old, a half-written or a torn one without any lock.
struct Slot {
    uint64_t seal;
    Payload payload;
};

inline uint64_t sealOf(uint64_t ticket, const Payload& payload) {
    uint64_t seal = ticket;
    for (uint64_t word : payload.words) {
        seal = ((seal << 23 | seal >> 41) ^ word) * 0x9e3779b97f4a7c15;
    }
    return seal | 1;
}

// Tickets count records from 1. A call's id is the ticket of its CallRecord.
struct RingHeader {
    uint64_t magic;  // stored last
    uint32_t version;
    uint32_t capacity;  // slots, a power of two
    alignas(64) uint64_t nextTicket;
    // The collector writes the rest.
    alignas(64) uint64_t savedTicket;  // every earlier record is in the trace file
    uint64_t savedJournalBytes;
    int64_t collectorSeenNs;
    uint32_t warningReady;
    char warning[512];  // for the process to print: a detached collector has no terminal
    // The process writes this: when its last whole poll of the device marks began.
    alignas(64) int64_t polledNs;
};

constexpr size_t kRingHeaderBytes = 4096;

static_assert(sizeof(Payload) == kPayloadWords * 8);
static_assert(sizeof(Slot) == 64);
static_assert(sizeof(RingHeader) <= kRingHeaderBytes);

}  // namespace pytracer

#include <cstdlib>
#include <cstring>
#include <iterator>

#include "hccl/api.h"
#include "hccl/rank_table.h"
#include "intercept/life_cycle.h"
#include "intercept/operation.h"
#include "recorder/text.h"

namespace pytracer::hccl {
namespace {

constexpr Dtype kDtypes[] = {
    Dtype::Int8,       Dtype::Int16,      Dtype::Int32,      Dtype::Float16, Dtype::Float32,
    Dtype::Int64,      Dtype::Uint64,     Dtype::Uint8,      Dtype::Uint16,  Dtype::Uint32,
    Dtype::Float64,    Dtype::Bfloat16,   Dtype::Int128,     Dtype::Unknown, Dtype::Float8Other,
    Dtype::Float8E4M3, Dtype::Float8E5M2, Dtype::Float8Other};
constexpr ReduceOp kReduceOps[] = {ReduceOp::Sum, ReduceOp::Product, ReduceOp::Max, ReduceOp::Min};
constexpr const char* kResults[] = {"HCCL_SUCCESS",
                                    "HCCL_E_PARA",
                                    "HCCL_E_PTR",
                                    "HCCL_E_MEMORY",
                                    "HCCL_E_INTERNAL",
                                    "HCCL_E_NOT_SUPPORT",
                                    "HCCL_E_NOT_FOUND",
                                    "HCCL_E_UNAVAIL",
                                    "HCCL_E_SYSCALL",
                                    "HCCL_E_TIMEOUT: Operation timed out",
                                    "HCCL_E_OPEN_FILE_FAILURE",
                                    "HCCL_E_TCP_CONNECT",
                                    "HCCL_E_ROCE_CONNECT",
                                    "HCCL_E_TCP_TRANSFER",
                                    "HCCL_E_ROCE_TRANSFER",
                                    "HCCL_E_RUNTIME",
                                    "HCCL_E_DRV",
                                    "HCCL_E_PROFILING",
                                    "HCCL_E_CCE",
                                    "HCCL_E_NETWORK",
                                    "HCCL_E_AGAIN",
                                    "HCCL_E_REMOTE",
                                    "HCCL_E_SUSPENDING",
                                    "HCCL_E_OPRETRY_FAIL",
                                    "HCCL_E_OOM"};
constexpr int kNullPointer = 2, kNotSupported = 5;

Dtype dtypeOf(DataType type) {
    return meaningOf(type, kDtypes, Dtype::Unknown);
}

ReduceOp reduceOpOf(RedOp op) {
    return meaningOf(op, kReduceOps, ReduceOp::Custom);
}

const char* errorText(int result) {
    return meaningOf(result, kResults, "an HCCL error");
}

// Not HCCL_E_PARA: that is also how ranks learn, at link set-up, that their arguments differ.
bool isRejection(int result) {
    return result == kNullPointer || result == kNotSupported;
}

template <Op Kind>
int reducing(Real real, void* in, void* out, uint64_t count, DataType type, RedOp op, Comm comm,
             Stream stream) {
    Operation operation(kHccl, real, comm, stream);
    operation.begin(Shape{Kind, dtypeOf(type), count, reduceOpOf(op)});
    return operation.end(real(in, out, count, type, op, comm, stream));
}

int reduce(Real real, void* in, void* out, uint64_t count, DataType type, RedOp op, int32_t root,
           Comm comm, Stream stream) {
    Operation operation(kHccl, real, comm, stream);
    operation.begin(Shape{Op::Reduce, dtypeOf(type), count, reduceOpOf(op), root});
    return operation.end(real(in, out, count, type, op, root, comm, stream));
}

int allGather(Real real, void* in, void* out, uint64_t count, DataType type, Comm comm,
              Stream stream) {
    Operation operation(kHccl, real, comm, stream);
    operation.begin(Shape{Op::AllGather, dtypeOf(type), count});
    return operation.end(real(in, out, count, type, comm, stream));
}

int scatter(Real real, void* in, void* out, uint64_t count, DataType type, int32_t root, Comm comm,
            Stream stream) {
    Operation operation(kHccl, real, comm, stream);
    operation.begin(Shape{Op::Scatter, dtypeOf(type), count, ReduceOp::None, root});
    return operation.end(real(in, out, count, type, root, comm, stream));
}

template <Op Kind>
int oneBuffer(Real real, void* buffer, uint64_t count, DataType type, int32_t peer, Comm comm,
              Stream stream) {
    Operation operation(kHccl, real, comm, stream);
    operation.begin(Shape{Kind, dtypeOf(type), count, ReduceOp::None, peer});
    return operation.end(real(buffer, count, type, peer, comm, stream));
}

int64_t sumOf(const int64_t* counts, int32_t size) {
    uint64_t sum = 0;
    for (int32_t i = 0; i < size; ++i) sum += counts[i];
    return size ? static_cast<int64_t>(sum) : kUnknownCount;
}

// As at the torch level, equal shares are written as an even call.
void beginShared(Operation& operation, const Shape& own, const int64_t* shares) {
    const int32_t size = shares ? operation.size() : 0;
    const int64_t whole = sumOf(shares, size);
    Call call;
    call.op = own.op;
    call.dtype = own.dtype;
    call.reduceOp = own.reduceOp;
    call.countIn = own.op == Op::AllGather ? static_cast<int64_t>(own.count) : whole;
    call.countOut = own.op == Op::AllGather ? whole : static_cast<int64_t>(own.count);
    call.splits = shares;
    for (int32_t i = 1; i < size; ++i) {
        if (shares[i] != shares[0]) call.splitCount = size;
    }
    operation.begin(call);
}

int allGatherUneven(Real real, void* in, uint64_t count, void* out, const int64_t* counts,
                    const void* offsets, DataType type, Comm comm, Stream stream) {
    Operation operation(kHccl, real, comm, stream);
    beginShared(operation, {Op::AllGather, dtypeOf(type), count}, counts);
    return operation.end(real(in, count, out, counts, offsets, type, comm, stream));
}

int reduceScatterUneven(Real real, void* in, const int64_t* counts, const void* offsets, void* out,
                        uint64_t count, DataType type, RedOp op, Comm comm, Stream stream) {
    Operation operation(kHccl, real, comm, stream);
    beginShared(operation, {Op::ReduceScatter, dtypeOf(type), count, reduceOpOf(op)}, counts);
    return operation.end(real(in, counts, offsets, out, count, type, op, comm, stream));
}

int allToAll(Real real, const void* in, uint64_t sent, DataType sentType, const void* out,
             uint64_t received, DataType receivedType, Comm comm, Stream stream) {
    Operation operation(kHccl, real, comm, stream);
    Call call;
    call.op = Op::AllToAll;
    call.dtype = dtypeOf(sentType);
    if (operation.size() && sentType == receivedType) {
        call.countIn = static_cast<int64_t>(sent * operation.size());
        call.countOut = static_cast<int64_t>(received * operation.size());
    }
    operation.begin(call, sent != 0 || received != 0);
    return operation.end(real(in, sent, sentType, out, received, receivedType, comm, stream));
}

// `sent(i)` and `received(i)` are the counts for member i. They are read only if `readable`.
template <typename Sent, typename Received>
void beginExchange(Operation& operation, DataType type, bool readable, Sent sent,
                   Received received) {
    KeepErrno keep;
    const int32_t size = readable ? operation.size() : 0;
    auto* splits = static_cast<int64_t*>(size ? malloc(2 * sizeof(int64_t) * size) : nullptr);
    Call call;
    call.op = Op::AllToAll;
    call.dtype = dtypeOf(type);
    if (splits) {
        for (int32_t i = 0; i < size; ++i) {
            splits[i] = sent(i);
            splits[size + i] = received(i);
        }
        call.countIn = sumOf(splits, size);
        call.countOut = sumOf(splits + size, size);
        call.splits = splits;
        call.splitCount = 2 * size;
    }
    operation.begin(call);
    free(splits);
}

int allToAllUneven(Real real, const void* in, const int64_t* sent, const void* sentOffsets,
                   DataType sentType, const void* out, const int64_t* received,
                   const void* receivedOffsets, DataType receivedType, Comm comm, Stream stream) {
    Operation operation(kHccl, real, comm, stream);
    beginExchange(
        operation, sentType, sent && received && sentType == receivedType,
        [&](int32_t i) { return sent[i]; }, [&](int32_t i) { return received[i]; });
    return operation.end(real(in, sent, sentOffsets, sentType, out, received, receivedOffsets,
                              receivedType, comm, stream));
}

int allToAllMatrix(Real real, const void* in, const int64_t* matrix, DataType sentType,
                   const void* out, DataType receivedType, Comm comm, Stream stream) {
    Operation operation(kHccl, real, comm, stream);
    const int64_t size = operation.size(), own = operation.index();
    beginExchange(
        operation, sentType, matrix && own >= 0 && own < size && sentType == receivedType,
        [&](int32_t i) { return matrix[own * size + i]; },
        [&](int32_t i) { return matrix[i * size + own]; });
    return operation.end(real(in, matrix, sentType, out, receivedType, comm, stream));
}

int batchSendRecv(Real real, Message* messages, uint32_t count, Comm comm, Stream stream) {
    openGroup();
    for (uint32_t i = 0; messages && i < count; ++i) {
        const Message& message = messages[i];
        Operation operation(kHccl, real, comm, stream);
        operation.standAlone();  // torch_npu's batch_isend_irecv bypasses the dispatcher
        operation.begin(Shape{message.isReceive ? Op::Recv : Op::Send, dtypeOf(message.type),
                              message.count, ReduceOp::None, static_cast<int32_t>(message.peer)});
        operation.end(0);
    }
    GroupEnd group(kHccl);
    return group.end(real(messages, count, comm, stream));
}

int barrier(Real real, Comm comm, Stream stream) {
    Operation operation(kHccl, real, comm, stream);
    Call call;
    call.op = Op::Barrier;
    operation.begin(call);
    return operation.end(real(comm, stream));
}

int groupStart(Real real) {
    const int result = real();
    if (result == 0) openGroup();
    return result;
}

int groupEnd(Real real) {
    GroupEnd group(kHccl);
    return group.end(real());
}

template <size_t Size>
uint64_t mixField(uint64_t hash, const char (&text)[Size]) {
    return mixBytes(hash, text, strnlen(text, Size));
}

uint64_t identityOf(const RootInfo* root) {
    if (!root) return uniqueIdentity();
    const bool hasKnownLayout = root->identifier[0] > ' ' && root->identifier[0] <= '~';
    if (!hasKnownLayout) return mixBytes(2, root, sizeof *root);
    return mixField(mixField(mix(2, root->port), root->address), root->identifier);
}

// The path of the rank table may differ between hosts.
Plan clusterPlan(const char* table, int32_t rank, const ConfigStart* config, Comm* out) {
    const bool named = config && config->magic == kConfigMagic && config->version >= 2 &&
                       config->size >= sizeof *config;
    Plan plan{named ? mixField(3, config->name) : 3, 0, rank, out};
    plan.presumedSize = ranksInTable(table);
    return plan;
}

int initRootInfo(Real real, int32_t size, const RootInfo* root, int32_t rank, Comm* out) {
    SetUp* setUp = beginSetUp(kHccl, real, {identityOf(root), size, rank, out});
    return endSetUp(setUp, real(size, root, rank, out));
}

int initRootInfoConfig(Real real, int32_t size, const RootInfo* root, int32_t rank,
                       const ConfigStart* config, Comm* out) {
    SetUp* setUp = beginSetUp(kHccl, real, {identityOf(root), size, rank, out});
    return endSetUp(setUp, real(size, root, rank, config, out));
}

int initRootInfoScalable(Real real, int32_t size, uint32_t rootCount, const RootInfo* roots,
                         int32_t rank, uint32_t extraRoots, const ConfigStart* config, Comm* out) {
    const uint64_t identity = identityOf(rootCount ? roots : nullptr);
    SetUp* setUp = beginSetUp(kHccl, real, {identity, size, rank, out});
    return endSetUp(setUp, real(size, rootCount, roots, rank, extraRoots, config, out));
}

int initClusterInfo(Real real, const char* table, int32_t rank, Comm* out) {
    SetUp* setUp = beginSetUp(kHccl, real, clusterPlan(table, rank, nullptr, out));
    return endSetUp(setUp, real(table, rank, out));
}

int initClusterInfoConfig(Real real, const char* table, int32_t rank, ConfigStart* config,
                          Comm* out) {
    SetUp* setUp = beginSetUp(kHccl, real, clusterPlan(table, rank, config, out));
    return endSetUp(setUp, real(table, rank, config, out));
}

// A rank that is no member may call it without a list, and gets no communicator.
int createSubComm(Real real, Comm* comm, int32_t size, uint32_t* members, uint64_t id, int32_t rank,
                  ConfigStart* config, Comm* out) {
    Communicator* parent = comm && members ? communicatorFor(kHccl, real, *comm) : nullptr;
    SetUp* setUp = nullptr;
    if (parent && size > 0 && size <= parent->size) {
        const uint64_t identity = mixBytes(mix(parent->key, id), members, sizeof *members * size);
        setUp = beginSetUp(kHccl, real, {identity, size, rank, out, parent, 0, members});
    }
    return endSetUp(setUp, real(comm, size, members, id, rank, config, out));
}

int initAll(Real real, uint32_t count, int32_t* devices, Comm* out) {
    return setUpAll(kHccl, real, count, devices, out, [&] { return real(count, devices, out); });
}

int destroy(Real real, Comm comm) {
    TearDown call(kHccl, comm, Ending::Destroy);
    return call.end(real(comm));
}

#define PYTRACER_ROW(name, trace) {#name, Wrappers<trace>::wrap},
constexpr EntryPoint kEntryPoints[] = {PYTRACER_HCCL_ENTRY_POINTS(PYTRACER_ROW)};

}  // namespace
}  // namespace pytracer::hccl

const pytracer::Library pytracer::kHccl = {Layer::Hccl,
                                           "hccl",
                                           "Hccl",
                                           hccl::kEntryPoints,
                                           std::size(hccl::kEntryPoints),
                                           "HcclGetRankSize",
                                           "HcclGetRankId",
                                           "HcclGetCommName",
                                           0,
                                           hccl::errorText,
                                           hccl::isRejection,
                                           &kAscend};

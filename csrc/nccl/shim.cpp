#include <cstdlib>
#include <iterator>

#include "intercept/life_cycle.h"
#include "intercept/operation.h"
#include "nccl/api.h"
#include "recorder/text.h"

namespace pytracer::nccl {
namespace {

constexpr Dtype kDtypes[] = {Dtype::Int8,    Dtype::Uint8,    Dtype::Int32,      Dtype::Uint32,
                             Dtype::Int64,   Dtype::Uint64,   Dtype::Float16,    Dtype::Float32,
                             Dtype::Float64, Dtype::Bfloat16, Dtype::Float8E4M3, Dtype::Float8E5M2};
constexpr ReduceOp kReduceOps[] = {ReduceOp::Sum, ReduceOp::Product, ReduceOp::Max, ReduceOp::Min,
                                   ReduceOp::Avg};
constexpr const char* kResults[] = {"ncclSuccess",
                                    "ncclUnhandledCudaError: a CUDA call failed",
                                    "ncclSystemError: a system or network call failed",
                                    "ncclInternalError",
                                    "ncclInvalidArgument",
                                    "ncclInvalidUsage",
                                    "ncclRemoteError: a peer exited, or the network failed",
                                    "ncclInProgress",
                                    "ncclTimeout: Operation timed out"};

Dtype dtypeOf(DataType type) {
    return meaningOf(type, kDtypes, Dtype::Unknown);
}

// Higher codes are handles that mean nothing on another rank.
ReduceOp reduceOpOf(RedOp op) {
    return meaningOf(op, kReduceOps, ReduceOp::Custom);
}

const char* errorText(int result) {
    return meaningOf(result, kResults, "an NCCL error");
}

bool isRejection(int result) {
    return result == kInvalidArgument;
}

// `config` is the last argument of a collective's Config twin, and nothing otherwise.
template <typename... Extra>
int allReduce(Real real, const void* in, void* out, size_t count, DataType type, RedOp op,
              Comm comm, Stream stream, Extra... config) {
    Operation operation(kNccl, real, comm, stream);
    operation.begin(Shape{Op::AllReduce, dtypeOf(type), count, reduceOpOf(op)});
    return operation.end(real(in, out, count, type, op, comm, stream, config...));
}

template <typename... Extra>
int reduce(Real real, const void* in, void* out, size_t count, DataType type, RedOp op, int root,
           Comm comm, Stream stream, Extra... config) {
    Operation operation(kNccl, real, comm, stream);
    operation.begin(Shape{Op::Reduce, dtypeOf(type), count, reduceOpOf(op), root});
    return operation.end(real(in, out, count, type, op, root, comm, stream, config...));
}

template <typename... Extra>
int reduceScatter(Real real, const void* in, void* out, size_t count, DataType type, RedOp op,
                  Comm comm, Stream stream, Extra... config) {
    Operation operation(kNccl, real, comm, stream);
    operation.begin(Shape{Op::ReduceScatter, dtypeOf(type), count, reduceOpOf(op)});
    return operation.end(real(in, out, count, type, op, comm, stream, config...));
}

template <Op Kind, typename... Extra>
int rooted(Real real, const void* in, void* out, size_t count, DataType type, int root, Comm comm,
           Stream stream, Extra... config) {
    Operation operation(kNccl, real, comm, stream);
    operation.begin(Shape{Kind, dtypeOf(type), count, ReduceOp::None, root});
    return operation.end(real(in, out, count, type, root, comm, stream, config...));
}

template <Op Kind, typename... Extra>
int exchange(Real real, const void* in, void* out, size_t count, DataType type, Comm comm,
             Stream stream, Extra... config) {
    Operation operation(kNccl, real, comm, stream);
    operation.begin(Shape{Kind, dtypeOf(type), count});
    return operation.end(real(in, out, count, type, comm, stream, config...));
}

template <Op Kind>
int oneBuffer(Real real, void* buffer, size_t count, DataType type, int peer, Comm comm,
              Stream stream) {
    Operation operation(kNccl, real, comm, stream);
    operation.begin(Shape{Kind, dtypeOf(type), count, ReduceOp::None, peer});
    return operation.end(real(buffer, count, type, peer, comm, stream));
}

int groupStart(Real real) {
    const int result = real();
    if (!kNccl.isFailure(result)) openGroup();
    return result;
}

int groupEnd(Real real) {
    GroupEnd group(kNccl);
    return group.end(real());
}

int groupSimulateEnd(Real real, void* estimate) {
    GroupEnd group(kNccl, false);
    return group.end(real(estimate));
}

uint64_t identityOf(const UniqueId* id) {
    return id ? mixBytes(1, id, sizeof *id) : uniqueIdentity();
}

int initRank(Real real, Comm* out, int size, UniqueId id, int rank) {
    SetUp* setUp = beginSetUp(kNccl, real, {identityOf(&id), size, rank, out});
    return endSetUp(setUp, real(out, size, id, rank));
}

int initRankConfig(Real real, Comm* out, int size, UniqueId id, int rank, void* config) {
    SetUp* setUp = beginSetUp(kNccl, real, {identityOf(&id), size, rank, out});
    return endSetUp(setUp, real(out, size, id, rank, config));
}

int initRankScalable(Real real, Comm* out, int size, int rank, int idCount, UniqueId* ids,
                     void* config) {
    const uint64_t identity = identityOf(idCount > 0 ? ids : nullptr);
    SetUp* setUp = beginSetUp(kNccl, real, {identity, size, rank, out});
    return endSetUp(setUp, real(out, size, rank, idCount, ids, config));
}

int initAll(Real real, Comm* out, int count, const int* devices) {
    return setUpAll(kNccl, real, count, devices, out, [&] { return real(out, count, devices); });
}

int split(Real real, Comm comm, int color, int key, Comm* out, void* config) {
    Plan plan;
    plan.parent = communicatorFor(kNccl, real, comm);
    if (!plan.parent) return real(comm, color, key, out, config);
    plan.split = __atomic_add_fetch(&plan.parent->splits, 1, __ATOMIC_RELAXED);
    plan.identity = mix(mix(mixText(plan.parent->key, "split"), plan.split), color);
    plan.out = color == kNoColor ? nullptr : out;
    SetUp* setUp = beginSetUp(kNccl, real, plan);
    return endSetUp(setUp, real(comm, color, key, out, config));
}

// The list of those excluded is in any order. They make no call.
SetUp* beginShrink(Real real, Communicator& parent, const int* excluded, int count, Comm* out) {
    KeepErrno keep;
    auto* members = static_cast<uint32_t*>(calloc(parent.size + 1, sizeof(uint32_t)));
    if (!members) return nullptr;
    for (int i = 0; excluded && i < count; ++i) {
        if (excluded[i] >= 0 && excluded[i] < parent.size) members[excluded[i]] = 1;
    }
    Plan plan{mixText(parent.key, "shrink"), 0, -1, out, &parent, 0, members};
    for (int32_t place = 0; place < parent.size; ++place) {
        if (members[place]) continue;
        if (place == parent.index) plan.index = plan.size;
        members[plan.size++] = place;
        plan.identity = mix(plan.identity, place);
    }
    SetUp* setUp = beginSetUp(kNccl, real, plan);
    free(members);
    return setUp;
}

int shrink(Real real, Comm comm, int* excluded, int count, Comm* out, void* config, int flags) {
    Communicator* parent = communicatorFor(kNccl, real, comm);
    if (parent && (flags & kShrinkAborts)) noteAborted(*parent);
    SetUp* setUp = parent ? beginShrink(real, *parent, excluded, count, out) : nullptr;
    return endSetUp(setUp, real(comm, excluded, count, out, config, flags));
}

// Old members know only the parent and new ones only the id, so each side is compared by itself.
int grow(Real real, Comm comm, int size, const UniqueId* id, int rank, Comm* out, void* config) {
    Plan plan{identityOf(id), size, rank, out};
    plan.partial = true;
    plan.parent = comm ? communicatorFor(kNccl, real, comm) : nullptr;
    if (plan.parent) {
        plan.identity = mixText(plan.parent->key, "grow");
        plan.index = plan.parent->index;
    }
    SetUp* setUp = beginSetUp(kNccl, real, plan);
    return endSetUp(setUp, real(comm, size, id, rank, out, config));
}

int getAsyncError(Real real, Comm comm, int* state) {
    const int result = real(comm, state);
    if (result == 0 && comm && state) notePolled(kNccl, comm, *state);
    return result;
}

template <Ending How>
int tearDown(Real real, Comm comm) {
    TearDown call(kNccl, comm, How);
    return call.end(real(comm));
}

int revoke(Real real, Comm comm, int flags) {
    TearDown call(kNccl, comm, Ending::Revoke);
    return call.end(real(comm, flags));
}

// Suspending and resuming hold a barrier of all members, on the host.
template <typename... Flags>
int hostBarrier(Real real, Comm comm, Flags... flags) {
    const Communicator* communicator = communicatorFor(kNccl, real, comm);
    Call call;
    call.layer = Layer::Nccl;
    call.op = Op::Barrier;
    call.group = communicator ? communicator->group : kNoGroup;
    const uint64_t id = pytracer_begin(&call);
    const int result = real(comm, flags...);
    if (result == 0) pytracer_mark(id, Mark::Done, 0);
    if (kNccl.isFailure(result)) pytracer_fail(id, result, errorText(result));
    if (isRejection(result)) pytracer_reject(id, &call);
    pytracer_mark(id, Mark::Returned, 0);
    return result;
}

#define PYTRACER_ROW(name, ...) {#name, Wrappers<__VA_ARGS__>::wrap},
constexpr EntryPoint kEntryPoints[] = {PYTRACER_NCCL_ENTRY_POINTS(PYTRACER_ROW)
                                           PYTRACER_NCCL_CONFIG_TWINS(PYTRACER_ROW)};

}  // namespace
}  // namespace pytracer::nccl

const pytracer::Library pytracer::kNccl = {Layer::Nccl,
                                           "nccl",
                                           "nccl",
                                           nccl::kEntryPoints,
                                           std::size(nccl::kEntryPoints),
                                           "ncclCommCount",
                                           "ncclCommUserRank",
                                           nullptr,
                                           nccl::kInProgress,
                                           nccl::errorText,
                                           nccl::isRejection,
                                           &kCuda};

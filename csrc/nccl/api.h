// The part of NCCL's interface that the shim depends on. Tests check it against the real nccl.h.
#pragma once

namespace pytracer::nccl {

using Comm = void*;
using Stream = void*;
using Config = const void*;
enum class DataType : int {};
enum class RedOp : int {};

struct UniqueId {
    char bytes[128];
};

constexpr int kInvalidArgument = 4;
constexpr int kInProgress = 7;
constexpr int kNoColor = -1;
constexpr int kShrinkAborts = 1;

}  // namespace pytracer::nccl

// Each hooked name, and the function in shim.cpp that traces it.
#define PYTRACER_NCCL_ENTRY_POINTS(X)               \
    X(ncclAllReduce, allReduce<>)                   \
    X(ncclReduce, reduce<>)                         \
    X(ncclBroadcast, rooted<Op::Broadcast>)         \
    X(ncclGather, rooted<Op::Gather>)               \
    X(ncclScatter, rooted<Op::Scatter>)             \
    X(ncclAllGather, exchange<Op::AllGather>)       \
    X(ncclAlltoAll, exchange<Op::AllToAll>)         \
    X(ncclReduceScatter, reduceScatter<>)           \
    X(ncclBcast, oneBuffer<Op::Broadcast>)          \
    X(ncclSend, oneBuffer<Op::Send>)                \
    X(ncclRecv, oneBuffer<Op::Recv>)                \
    X(ncclGroupStart, groupStart)                   \
    X(ncclGroupEnd, groupEnd)                       \
    X(ncclGroupSimulateEnd, groupSimulateEnd)       \
    X(ncclCommInitRank, initRank)                   \
    X(ncclCommInitRankConfig, initRankConfig)       \
    X(ncclCommInitRankScalable, initRankScalable)   \
    X(ncclCommInitAll, initAll)                     \
    X(ncclCommSplit, split)                         \
    X(ncclCommShrink, shrink)                       \
    X(ncclCommGrow, grow)                           \
    X(ncclCommGetAsyncError, getAsyncError)         \
    X(ncclCommDestroy, tearDown<Ending::Destroy>)   \
    X(ncclCommAbort, tearDown<Ending::Abort>)       \
    X(ncclCommFinalize, tearDown<Ending::Finalize>) \
    X(ncclCommRevoke, revoke)                       \
    X(ncclCommSuspend, hostBarrier<int>)            \
    X(ncclCommResume, hostBarrier<>)

// From NCCL 2.31.
#define PYTRACER_NCCL_CONFIG_TWINS(X)                       \
    X(ncclAllReduceConfig, allReduce<Config>)               \
    X(ncclReduceConfig, reduce<Config>)                     \
    X(ncclBroadcastConfig, rooted<Op::Broadcast, Config>)   \
    X(ncclGatherConfig, rooted<Op::Gather, Config>)         \
    X(ncclScatterConfig, rooted<Op::Scatter, Config>)       \
    X(ncclAllGatherConfig, exchange<Op::AllGather, Config>) \
    X(ncclAlltoAllConfig, exchange<Op::AllToAll, Config>)   \
    X(ncclReduceScatterConfig, reduceScatter<Config>)

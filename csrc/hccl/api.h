// The part of HCCL's interface that the shim depends on. The slow tests check it against the
// headers in torch_npu's wheel.
#pragma once

#include <cstdint>

namespace pytracer::hccl {

using Comm = void*;
using Stream = void*;
enum class DataType : int {};
enum class RedOp : int {};

// Officially opaque. The part after `identifier` is never written.
struct RootInfo {
    char address[64];
    uint32_t port;
    uint32_t deployment;
    char identifier[128];
    char rest[3908];
};

struct Message {
    int isReceive;
    void* buffer;
    uint64_t count;
    DataType type;
    uint32_t peer;
};

// It grows with each release, so only its start is ever read.
struct ConfigStart {
    uint64_t size;
    uint32_t magic;
    uint32_t version;
    uint64_t reserved;
    uint32_t bufferMegabytes;
    uint32_t deterministic;
    char name[128];  // from version 2
};

constexpr uint32_t kConfigMagic = 0xf0f0f0f0;

}  // namespace pytracer::hccl

// Each hooked name, and the function in shim.cpp that traces it.
#define PYTRACER_HCCL_ENTRY_POINTS(X)                       \
    X(HcclAllReduce, reducing<Op::AllReduce>)               \
    X(HcclReduceScatter, reducing<Op::ReduceScatter>)       \
    X(HcclReduce, reduce)                                   \
    X(HcclAllGather, allGather)                             \
    X(HcclScatter, scatter)                                 \
    X(HcclBroadcast, oneBuffer<Op::Broadcast>)              \
    X(HcclSend, oneBuffer<Op::Send>)                        \
    X(HcclRecv, oneBuffer<Op::Recv>)                        \
    X(HcclAllGatherV, allGatherUneven)                      \
    X(HcclReduceScatterV, reduceScatterUneven)              \
    X(HcclAlltoAll, allToAll)                               \
    X(HcclAlltoAllV, allToAllUneven)                        \
    X(HcclAlltoAllVC, allToAllMatrix)                       \
    X(HcclBatchSendRecv, batchSendRecv)                     \
    X(HcclBarrier, barrier)                                 \
    X(HcclGroupStart, groupStart)                           \
    X(HcclGroupEnd, groupEnd)                               \
    X(HcclCommInitRootInfo, initRootInfo)                   \
    X(HcclCommInitRootInfoConfig, initRootInfoConfig)       \
    X(HcclCommInitRootInfoScalable, initRootInfoScalable)   \
    X(HcclCommInitClusterInfo, initClusterInfo)             \
    X(HcclCommInitClusterInfoConfig, initClusterInfoConfig) \
    X(HcclCreateSubCommConfig, createSubComm)               \
    X(HcclCommInitAll, initAll)                             \
    X(HcclCommDestroy, destroy)

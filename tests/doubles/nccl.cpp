// A stand-in libnccl.so.2 with the real one's habits: calls to itself through the PLT, groups,
// non-blocking communicators, and splits whose handle comes late.
// With -DOLD it lacks the newer functions. With -DREAL_HEADER it must agree with NVIDIA's nccl.h.
#include <thread>

#include "fabric.h"

#ifdef REAL_HEADER
#include <nccl.h>
#else
struct ncclUniqueId {
    char internal[128];
};
struct ncclConfig_t {
    size_t size;
    unsigned magic, version;
    int blocking;
};
using ncclComm_t = struct ncclComm*;
using cudaStream_t = void*;
using ncclResult_t = int;
using ncclDataType_t = int;
using ncclRedOp_t = int;
using ncclSimInfo_t = void;
#endif

using namespace stand_in;

struct ncclComm : Comm {
    using Comm::Comm;
    bool blocking = true;
};

namespace {

constexpr auto kSuccess = ncclResult_t(0), kSystemError = ncclResult_t(2),
               kInvalidArgument = ncclResult_t(4), kInvalidUsage = ncclResult_t(5),
               kRemoteError = ncclResult_t(6), kInProgress = ncclResult_t(7);
constexpr int kFloat32 = 7, kSum = 0;
constexpr uint64_t kBytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

struct Group {
    int depth = 0;
    ncclResult_t error = kSuccess;
    std::vector<Transfer> transfers;
    std::vector<std::function<bool()>> setUps;
    std::vector<ncclComm_t> nonBlocking;
};

thread_local Group t_group;

ncclResult_t run(const Group& group) {
    bool met = true;
    for (const auto& setUp : group.setUps) met &= setUp();
    launch(group.transfers);
    return met ? kSuccess : kRemoteError;
}

ncclResult_t endGroup(bool launches) {
    if (t_group.depth == 0) return kInvalidUsage;
    if (--t_group.depth > 0) return kSuccess;
    const Group group = std::move(t_group);
    t_group = {};
    if (group.error != kSuccess || !launches) return group.error;
    if (group.nonBlocking.empty()) return run(group);
    for (ncclComm_t comm : group.nonBlocking) comm->state = kInProgress;
    std::thread([group] {
        usleep(5000);
        const ncclResult_t result = run(group);
        for (ncclComm_t comm : group.nonBlocking) comm->state = result;
    }).detach();
    return kInProgress;
}

ncclResult_t submit(ncclComm_t comm, size_t count, int type, Transfer transfer) {
    if (comm && isInstant()) return kSuccess;
    ++t_group.depth;
    const bool isMessage = transfer.kind != Transfer::Collective;
    if (!comm || type < 0 || type > 11 || transfer.peer >= comm->size || comm->state != 0) {
        t_group.error = kInvalidArgument;
    } else if (count != 0 || isMessage) {
        transfer.signature = signatureOf({transfer.signature, count * kBytes[type]});
        t_group.transfers.push_back(transfer);
        if (!comm->blocking) t_group.nonBlocking.push_back(comm);
    }
    const ncclResult_t refused = t_group.error;
    const ncclResult_t result = endGroup(true);
    return refused != kSuccess ? refused : result;
}

ncclResult_t setUp(ncclComm_t polled, std::function<bool()> work) {
    ++t_group.depth;
    t_group.setUps.push_back(work);
    if (!polled->blocking) t_group.nonBlocking.push_back(polled);
    return endGroup(true);
}

ncclResult_t join(ncclComm_t* out, const std::string& name, int size, int rank,
                  const ncclConfig_t* config) {
    if (!out || size < 1 || size > kMostRanks || rank < 0 || rank >= size) return kInvalidArgument;
    if (fails("ncclCommInitRank")) return kSystemError;
    ncclComm_t comm = *out = new ncclComm(name, size, rank);
    comm->blocking = !config || config->blocking != 0;
    return setUp(comm, [comm] { return comm->awaitMembers(); });
}

// Every member of the parent says its color and key. Returns the child, or null.
ncclComm_t meetToSplit(ncclComm_t parent, const std::string& name, int color, int key) {
    Comm meeting(name, parent->size, parent->rank);
    Channel* said = meeting.shared->collectives;
    said[parent->rank].posts[0] = {0, {float(color), float(key)}};
    ++said[parent->rank].posted;
    int size = 0, rank = 0;
    for (int member = 0; member < parent->size; ++member) {
        parent->await([&] { return said[member].posted > 0; });
        const float* values = said[member].posts[0].values;
        size += values[0] == color;
        rank += values[0] == color &&
                std::make_pair(int(values[1]), member) < std::make_pair(key, parent->rank);
    }
    return color < 0 ? nullptr : new ncclComm(name + "-" + std::to_string(color), size, rank);
}

}  // namespace

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
    *id = {};
    strcpy(id->internal, ("id" + std::to_string(deviceClockNs())).c_str());
    return kSuccess;
}

ncclResult_t ncclGroupStart() {
    ++t_group.depth;
    return kSuccess;
}

ncclResult_t ncclGroupEnd() {
    return endGroup(true);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) {
    return join(comm, commId.internal, nranks, rank, config);
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
    return ncclCommInitRankConfig(comm, nranks, commId, rank, nullptr);
}

ncclResult_t ncclCommInitAll(ncclComm_t* comm, int ndev, const int*) {
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    ncclGroupStart();
    for (int rank = 0; rank < ndev; ++rank) ncclCommInitRank(comm + rank, ndev, id, rank);
    return ncclGroupEnd();
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm,
                           ncclConfig_t*) {
    if (!comm) return kInvalidArgument;
    *newcomm = nullptr;
    const std::string name = comm->name + "-split" + std::to_string(++comm->children);
    const ncclResult_t result = setUp(comm, [=] {
        __atomic_store_n(newcomm, meetToSplit(comm, name, color, key), __ATOMIC_RELEASE);
        return true;
    });
    return result == kInProgress ? kSuccess : result;  // as NCCL does
}

ncclResult_t ncclCommCount(const ncclComm_t comm, int* count) {
    if (!comm || comm->state == kInProgress) return kInvalidArgument;
    *count = comm->size;
    return kSuccess;
}

ncclResult_t ncclCommUserRank(const ncclComm_t comm, int* rank) {
    if (!comm || comm->state == kInProgress) return kInvalidArgument;
    *rank = comm->rank;
    return kSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
    if (!comm) return kInvalidArgument;
    *asyncError = comm->hasLostMember() ? kRemoteError : ncclResult_t(comm->state.load());
    return kSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t) {
    return kSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t) {
    return kSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    if (comm) comm->aborted = true;
    return kSuccess;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
    Transfer transfer{comm, stream, signatureOf({1, uint64_t(datatype), uint64_t(op)})};
    if (sendbuff && recvbuff && datatype == kFloat32 && op == kSum) {
        transfer.in = static_cast<const float*>(sendbuff);
        transfer.out = static_cast<float*>(recvbuff);
        transfer.floats = count;
    }
    return submit(comm, count, datatype, transfer);
}

ncclResult_t ncclReduce(const void*, void*, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
    const uint64_t signature = signatureOf({2, uint64_t(op), uint64_t(root)});
    return submit(comm, count, datatype, {comm, stream, signature});
}

ncclResult_t ncclBroadcast(const void*, void*, size_t count, ncclDataType_t datatype, int root,
                           ncclComm_t comm, cudaStream_t stream) {
    return submit(comm, count, datatype, {comm, stream, signatureOf({3, uint64_t(root)})});
}

ncclResult_t ncclBcast(void* buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       cudaStream_t stream) {
    return ncclBroadcast(buff, buff, count, datatype, root, comm, stream);
}

ncclResult_t ncclAllGather(const void*, void*, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
    return submit(comm, sendcount, datatype, {comm, stream, 4});
}

ncclResult_t ncclReduceScatter(const void*, void*, size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return submit(comm, recvcount, datatype, {comm, stream, signatureOf({5, uint64_t(op)})});
}

ncclResult_t ncclSend(const void*, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return submit(comm, count, datatype, {comm, stream, 0, Transfer::Send, peer});
}

ncclResult_t ncclRecv(void*, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return submit(comm, count, datatype, {comm, stream, 0, Transfer::Receive, peer});
}

#ifndef OLD
ncclResult_t ncclAlltoAll(const void*, void*, size_t count, ncclDataType_t datatype,
                          ncclComm_t comm, cudaStream_t stream) {
    return submit(comm, count, datatype, {comm, stream, 6});
}

ncclResult_t ncclGather(const void*, void*, size_t count, ncclDataType_t datatype, int root,
                        ncclComm_t comm, cudaStream_t stream) {
    return submit(comm, count, datatype, {comm, stream, signatureOf({7, uint64_t(root)})});
}

ncclResult_t ncclScatter(const void*, void*, size_t count, ncclDataType_t datatype, int root,
                         ncclComm_t comm, cudaStream_t stream) {
    return submit(comm, count, datatype, {comm, stream, signatureOf({8, uint64_t(root)})});
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t*) {
    return endGroup(false);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* newcomm, int nranks, int myrank, int,
                                      ncclUniqueId* commIds, ncclConfig_t* config) {
    return join(newcomm, commIds[0].internal, nranks, myrank, config);
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int* excludeRanksList, int excludeRanksCount,
                            ncclComm_t* newcomm, ncclConfig_t* config, int shrinkFlags) {
    if (shrinkFlags) comm->aborted = true;
    int* end = excludeRanksList + excludeRanksCount;
    std::sort(excludeRanksList, end);
    const int below = std::lower_bound(excludeRanksList, end, comm->rank) - excludeRanksList;
    return join(newcomm, comm->name + "-shrunk", comm->size - excludeRanksCount, comm->rank - below,
                config);
}

ncclResult_t ncclCommGrow(ncclComm_t comm, int nRanks, const ncclUniqueId*, int rank,
                          ncclComm_t* newcomm, ncclConfig_t* config) {
    return join(newcomm, "grown", nRanks, comm ? comm->rank : rank, config);
}

ncclResult_t ncclCommSuspend(ncclComm_t comm, int) {
    Comm barrier(comm->name + "-barrier" + std::to_string(++comm->children), comm->size,
                 comm->rank);
    return barrier.awaitMembers() ? kSuccess : kRemoteError;
}

ncclResult_t ncclCommResume(ncclComm_t comm) {
    return ncclCommSuspend(comm, 0);
}

#ifndef REAL_HEADER  // they are newer than the header that the tests have
ncclResult_t ncclAllReduceConfig(const void* sendbuff, void* recvbuff, size_t count,
                                 ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                 cudaStream_t stream, const char* config) {
    if (strcmp(config, "config") != 0) violation("the last argument was not passed on");
    return ncclAllReduce(sendbuff, recvbuff, count, datatype, op, comm, stream);
}
#endif

ncclResult_t ncclCommRevoke(ncclComm_t comm, int) {
    return ncclCommAbort(comm);
}
#endif
}

// A stand-in libhccl.so. As in the real one, collectives call the public queries, and InitAll
// calls the public set-up from threads of its own.
// With -DOLD it lacks the optional functions.
#include <cstdio>
#include <thread>

#include "fabric.h"

using namespace stand_in;

namespace {

constexpr int kSuccess = 0, kBadArgument = 1, kNullPointer = 2, kUnavailable = 7, kTimeout = 9;
constexpr int kFloat32 = 4, kSum = 0;
constexpr size_t kRootInfoBytes = 4108, kIdentifierAt = 72, kConfigNameAt = 32;

struct HcclComm : Comm {
    using Comm::Comm;
    std::string givenName;
};

struct Item {
    int isReceive;
    void* buffer;
    uint64_t count;
    int type;
    uint32_t peer;
};

thread_local int t_depth;
thread_local std::vector<Transfer> t_transfers;

int join(HcclComm** out, const std::string& name, int size, int rank, const char* config) {
    if (!out) return kNullPointer;
    if (size < 1 || size > kMostRanks || rank < 0 || rank >= size) return kBadArgument;
    if (fails("HcclCommInitRootInfo")) return kUnavailable;
    auto* comm = new HcclComm(name, size, rank);
    comm->givenName = config && config[kConfigNameAt] ? config + kConfigNameAt : name;
    if (!comm->awaitMembers()) return kTimeout;
    *out = comm;
    return kSuccess;
}

int ranksIn(const char* table) {
    int size = 0;
    if (FILE* file = fopen(table, "r")) {
        for (char word[64]; fscanf(file, "%63s", word) == 1;) size += !!strstr(word, "rank_id");
        fclose(file);
    }
    return size;
}

}  // namespace

extern "C" {

int HcclGetRankSize(HcclComm* comm, uint32_t* size) {
    if (comm) *size = comm->size;
    return comm ? kSuccess : kNullPointer;
}

int HcclGetRankId(HcclComm* comm, uint32_t* rank) {
    if (comm) *rank = comm->rank;
    return comm ? kSuccess : kNullPointer;
}

int HcclGetCommName(HcclComm* comm, char* name) {
    if (comm) snprintf(name, 128, "%s", comm->givenName.c_str());
    return comm ? kSuccess : kNullPointer;
}

int HcclGetCommAsyncError(HcclComm*, int* error) {
    *error = kSuccess;
    return kSuccess;
}

uint32_t HcclGetCommConfigCapability() {
    return 12;
}

int HcclGetRootInfo(char* root) {
    memset(root, 0, kRootInfoBytes);
    strcpy(root + kIdentifierAt, ("root" + std::to_string(deviceClockNs())).c_str());
    return kSuccess;
}

int HcclCommInitRootInfo(uint32_t size, const char* root, uint32_t rank, HcclComm** out) {
    return root ? join(out, root + kIdentifierAt, size, rank, nullptr) : kNullPointer;
}

int HcclCommInitClusterInfo(const char* table, uint32_t rank, HcclComm** out) {
    return join(out, "hccl_world_group", ranksIn(table), rank, nullptr);
}

int HcclCommInitAll(uint32_t count, int32_t*, HcclComm** out) {
    char root[kRootInfoBytes];
    HcclGetRootInfo(root);
    std::vector<std::thread> threads;
    for (uint32_t rank = 0; rank < count; ++rank) {
        threads.emplace_back([&, rank] { HcclCommInitRootInfo(count, root, rank, out + rank); });
    }
    for (std::thread& thread : threads) thread.join();
    return kSuccess;
}

int HcclCommDestroy(HcclComm*) {
    return kSuccess;
}

int HcclGroupStart() {
    ++t_depth;
    return kSuccess;
}

int HcclGroupEnd() {
    if (t_depth == 0) return kBadArgument;
    if (--t_depth == 0) launch(std::move(t_transfers));
    return kSuccess;
}

static int submit(const Transfer& transfer, uint64_t count = 1) {
    uint32_t size = 0;
    if (HcclGetRankSize(static_cast<HcclComm*>(transfer.comm), &size)) return kNullPointer;
    if (isInstant() || count == 0) return kSuccess;
    HcclGroupStart();
    t_transfers.push_back(transfer);
    return HcclGroupEnd();
}

int HcclAllReduce(void* in, void* out, uint64_t count, uint32_t type, uint32_t op, HcclComm* comm,
                  void* stream) {
    Transfer transfer{comm, stream, signatureOf({1, count, type, op})};
    if (in && out && type == kFloat32 && op == kSum) {
        transfer.in = static_cast<const float*>(in);
        transfer.out = static_cast<float*>(out);
        transfer.floats = count;
    }
    return submit(transfer, count);
}

int HcclBarrier(HcclComm* comm, void* stream) {
    return HcclAllReduce(nullptr, nullptr, 1, kFloat32, kSum, comm, stream);
}

int HcclReduce(void*, void*, uint64_t count, uint32_t type, uint32_t op, uint32_t root,
               HcclComm* comm, void* stream) {
    return submit({comm, stream, signatureOf({2, count, type, op, root})}, count);
}

int HcclBroadcast(void*, uint64_t count, uint32_t type, uint32_t root, HcclComm* comm,
                  void* stream) {
    return submit({comm, stream, signatureOf({3, count, type, root})}, count);
}

int HcclAllGather(void*, void*, uint64_t count, uint32_t type, HcclComm* comm, void* stream) {
    return submit({comm, stream, signatureOf({4, count, type})}, count);
}

int HcclReduceScatter(void*, void*, uint64_t count, uint32_t type, uint32_t op, HcclComm* comm,
                      void* stream) {
    return submit({comm, stream, signatureOf({5, count, type, op})}, count);
}

int HcclScatter(void*, void*, uint64_t count, uint32_t type, uint32_t root, HcclComm* comm,
                void* stream) {
    return submit({comm, stream, signatureOf({6, count, type, root})}, count);
}

int HcclAlltoAll(const void*, uint64_t sent, uint32_t type, const void*, uint64_t, uint32_t,
                 HcclComm* comm, void* stream) {
    return submit({comm, stream, signatureOf({7, sent, type})}, sent);
}

int HcclSend(void*, uint64_t count, uint32_t type, int peer, HcclComm* comm, void* stream) {
    return submit({comm, stream, signatureOf({count, type}), Transfer::Send, peer});
}

int HcclRecv(void*, uint64_t count, uint32_t type, int peer, HcclComm* comm, void* stream) {
    return submit({comm, stream, signatureOf({count, type}), Transfer::Receive, peer});
}

int HcclAlltoAllV(const void*, const uint64_t* sent, const void*, uint32_t sentType, const void*,
                  const uint64_t* received, const void*, uint32_t receivedType, HcclComm* comm,
                  void* stream) {
    HcclGroupStart();
    for (int peer = 0; peer < comm->size; ++peer) {
        HcclSend(nullptr, sent[peer], sentType, peer, comm, stream);
        HcclRecv(nullptr, received[peer], receivedType, peer, comm, stream);
    }
    return HcclGroupEnd();
}

int HcclBatchSendRecv(Item* items, uint32_t count, HcclComm* comm, void* stream) {
    HcclGroupStart();
    for (Item* item = items; item < items + count; ++item) {
        (item->isReceive ? HcclRecv : HcclSend)(item->buffer, item->count, item->type, item->peer,
                                                comm, stream);
    }
    return HcclGroupEnd();
}

#ifndef OLD
static uint64_t signatureOfCounts(uint64_t signature, const uint64_t* counts, int size) {
    for (int i = 0; i < size; ++i) signature = signatureOf({signature, counts[i]});
    return signature;
}

int HcclAllGatherV(void*, uint64_t, void*, const uint64_t* counts, const void*, uint32_t,
                   HcclComm* comm, void* stream) {
    return submit({comm, stream, signatureOfCounts(8, counts, comm->size)});
}

int HcclReduceScatterV(void*, const uint64_t* counts, const void*, void*, uint64_t, uint32_t,
                       uint32_t, HcclComm* comm, void* stream) {
    return submit({comm, stream, signatureOfCounts(9, counts, comm->size)});
}

int HcclAlltoAllVC(const void*, const uint64_t* matrix, uint32_t, const void*, uint32_t,
                   HcclComm* comm, void* stream) {
    return submit({comm, stream, signatureOfCounts(10, matrix, comm->size * comm->size)});
}

int HcclCommInitRootInfoConfig(uint32_t size, const char* root, uint32_t rank, const char* config,
                               HcclComm** out) {
    return join(out, root + kIdentifierAt, size, rank, config);
}

int HcclCommInitRootInfoScalable(uint32_t size, uint32_t, const char* roots, uint32_t rank,
                                 uint32_t, const char* config, HcclComm** out) {
    return HcclCommInitRootInfoConfig(size, roots, rank, config, out);
}

int HcclCommInitClusterInfoConfig(const char* table, uint32_t rank, const char* config,
                                  HcclComm** out) {
    return join(out, std::string("table") + (config + kConfigNameAt), ranksIn(table), rank, config);
}

int HcclCreateSubCommConfig(HcclComm** parent, uint32_t size, uint32_t* members, uint64_t id,
                            uint32_t rank, const char* config, HcclComm** out) {
    if (!members) return kSuccess;
    return join(out, (*parent)->name + "_sub_" + std::to_string(id), size, rank, config);
}
#endif
}

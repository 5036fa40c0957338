#include "intercept/torch_calls.h"

#include <strings.h>
#include <sys/prctl.h>

#include "intercept/lock.h"
#include "recorder/listener.h"

namespace pytracer {
namespace {

constexpr uint64_t kCapacity = 1 << 13;  // twice torch_npu's queue

struct TorchCall {
    uint64_t id;
    int32_t group;
    Op op;
    bool coalesced;
    int64_t countIn, countOut;
    int64_t issued;  // elements in the library calls that it has caused so far
};

pthread_mutex_t g_mutex = PTHREAD_MUTEX_INITIALIZER;
TorchCall g_calls[kCapacity];
uint64_t g_oldest, g_end;

void forgetCalls() {
    g_mutex = PTHREAD_MUTEX_INITIALIZER;
    g_oldest = g_end;
}

void noteTorchCall(uint64_t id, const Call& call) {
    if (call.flags & kWatched) return;  // gloo
    Lock lock(g_mutex);
    g_calls[g_end++ % kCapacity] = {
        id, call.group, call.op, (call.flags & kCoalesced) != 0, call.countIn, call.countOut, 0};
    if (g_end - g_oldest > kCapacity) ++g_oldest;
}

bool isQueueThread() {
    static thread_local int known;  // 1 yes, -1 no
    if (known == 0) {
        char name[16] = "";
        prctl(PR_GET_NAME, name);
        known = strcasecmp(name, "acl_thread") == 0 ? 1 : -1;
    }
    return known > 0;
}

// How many elements the library calls of this kind will carry for a torch call; -1 if it causes
// none of them, and 0 if it causes only one.
int64_t elementsExpected(const TorchCall& cause, Op op) {
    if (cause.op == op) return cause.coalesced ? cause.countIn : 0;
    if (cause.op == Op::Barrier && op == Op::AllReduce) return 0;
    if (cause.op == Op::AllGather && op == Op::Broadcast) return cause.countOut;
    if (cause.op == Op::ReduceScatter && op == Op::Reduce) return cause.countIn;
    if (cause.op == Op::Gather && (op == Op::AllGather || op == Op::Send)) return 0;
    if (cause.op == Op::Gather && op == Op::Recv) return cause.countOut - cause.countIn;
    return -1;
}

bool hasSizeOf(const TorchCall& cause, const Call& call) {
    if (cause.op == Op::Barrier) return call.countIn == 1;
    return elementsExpected(cause, call.op) > 0 || cause.countIn == call.countIn;
}

// A torch call can cause nothing, if it is empty or raises, so one of the right size comes first.
// Padding and conversions change sizes, so a collective of another size will do.
uint64_t positionOfCause(int32_t group, const Call& call) {
    const bool isMessage = call.op == Op::Send || call.op == Op::Recv;
    uint64_t fallback = g_end;
    for (uint64_t position = g_oldest; position < g_end; ++position) {
        const TorchCall& cause = g_calls[position % kCapacity];
        if ((group != kNoGroup && cause.group != group) || elementsExpected(cause, call.op) < 0) {
            continue;
        }
        if (hasSizeOf(cause, call)) return position;
        if (fallback == g_end && !isMessage) fallback = position;
    }
    return fallback;
}

}  // namespace

void followTorchCalls() {
    forgetAtFork<forgetCalls>();
    __atomic_store_n(&g_torchCallListener, &noteTorchCall, __ATOMIC_RELEASE);
}

int32_t groupOfTorchCall(uint64_t id) {
    if (id == 0) return kNoGroup;
    Lock lock(g_mutex);
    for (uint64_t position = g_end; position > g_oldest; --position) {
        const TorchCall& call = g_calls[(position - 1) % kCapacity];
        if (call.id == id) return call.group;
    }
    return kNoGroup;
}

uint64_t claimQueuedTorchCall(const Communicator& communicator, const Call& call) {
    if (communicator.library->layer != Layer::Hccl || *pytracer_enclosing_call()) return 0;
    if (communicator.torchGroup == kNoGroup && !isQueueThread()) return 0;
    Lock lock(g_mutex);
    const uint64_t position = positionOfCause(communicator.torchGroup, call);
    if (position == g_end) return 0;
    TorchCall& cause = g_calls[position % kCapacity];
    cause.issued += call.countIn;
    g_oldest = position + (cause.issued >= elementsExpected(cause, call.op));
    return cause.id;
}

}  // namespace pytracer

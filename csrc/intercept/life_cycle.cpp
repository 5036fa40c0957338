#include "intercept/life_cycle.h"

#include <unistd.h>

#include <cstdlib>
#include <new>

#include "device/marks.h"
#include "intercept/lock.h"
#include "intercept/operation.h"
#include "intercept/rank.h"
#include "intercept/torch_calls.h"
#include "recorder/recorder.h"
#include "recorder/text.h"

namespace pytracer {

struct SetUp {
    Communicator* made;
    Communicator* parent;
    Real real;
    void** out;  // null once it has been read: the caller's variable may not last
    int32_t device;
    void* handle = nullptr;
    uint64_t call = 0;
    SetUp* next = nullptr;
};

namespace {

constexpr int kAborted = -1;

pthread_mutex_t g_mutex = PTHREAD_MUTEX_INITIALIZER;
SetUp* g_inProgress;  // non-blocking set-ups, which only a poll shows to be over

void forgetInProgress() {
    g_mutex = PTHREAD_MUTEX_INITIALIZER;
    g_inProgress = nullptr;
}

// An event as well as a call, so that the analyser finds a stuck set-up without reading any calls.
void announceBeginning(const SetUp& setUp, const Plan& plan) {
    const size_t capacity = 256 + (plan.members ? 12 * static_cast<size_t>(plan.size) : 0);
    char* buffer = static_cast<char*>(malloc(capacity));
    if (!buffer) return;
    Text json(buffer, capacity);
    json.add("{\"state\":\"began\",\"call\":").number(setUp.call);
    if (!plan.split) json.add(",\"group\":").number(setUp.made->group);
    if (!plan.parent) json.add(",\"meeting\":\"").hex(plan.identity).put('"');
    if (plan.parent) json.add(",\"parent\":").number(plan.parent->group);
    if (plan.split) json.add(",\"split\":").number(plan.split);
    if (plan.members) {
        json.add(",\"members\":[");
        for (int32_t i = 0; i < plan.size; ++i) json.add(i ? "," : "").number(plan.members[i]);
        json.put(']');
    }
    pytracer_event("comm_init", json.put('}').str());
    free(buffer);
}

void announceEnd(const SetUp& setUp, const char* error) {
    StackText<256> json;
    json.add("{\"state\":").quoted(error ? "failed" : "ended").add(",\"call\":").number(setUp.call);
    if (error) json.add(",\"text\":").quoted(error);
    pytracer_event("comm_init", json.put('}').str());
}

// Once only: a watchdog polls a broken communicator many times, and then aborts it.
void announceBreakdown(Communicator& broken, const char* text, bool aborted) {
    if (__atomic_exchange_n(&broken.brokenDown, true, __ATOMIC_RELAXED)) return;
    StackText<256> json;
    json.add("{\"group\":").number(broken.group).add(",\"text\":").quoted(text);
    pytracer_event("comm_error", json.add(aborted ? ",\"aborted\":true}" : "}").str());
}

// A split stores null first, and its handle only when it is done.
void takeHandle(SetUp& setUp) {
    if (!setUp.out || !*setUp.out) return;
    setUp.handle = *setUp.out;
    setUp.out = nullptr;
    remember(setUp.handle, setUp.made);
}

void finish(SetUp* setUp, int result) {
    const Communicator& made = *setUp->made;
    const char* error = nullptr;
    if (result == 0) {
        pytracer_mark(setUp->call, Mark::Done, 0);
    } else {
        error = result == kAborted ? kAbortedText : made.library->errorText(result);
        pytracer_fail(setUp->call, result, error);
    }
    announceEnd(*setUp, error);
    free(setUp);
}

// Ends the set-ups in progress of which `isOver` says so. Their handles were read late, perhaps
// from a variable that is gone, so the library is asked nothing until the job itself passes one.
template <typename IsOver>
void finishInProgress(int result, IsOver isOver) {
    if (!__atomic_load_n(&g_inProgress, __ATOMIC_ACQUIRE)) return;
    KeepErrno keep;
    SetUp* over = nullptr;
    {
        Lock lock(g_mutex);
        for (SetUp** link = &g_inProgress; SetUp* setUp = *link;) {
            takeHandle(*setUp);
            if (!isOver(*setUp)) {
                link = &setUp->next;
                continue;
            }
            __atomic_store_n(link, setUp->next, __ATOMIC_RELEASE);
            setUp->next = over;
            over = setUp;
        }
    }
    while (SetUp* setUp = over) {
        over = setUp->next;
        finish(setUp, result);
    }
}

// With NCCL_COMM_ID set, every unique id is the same, so only the count tells two apart.
Communicator* communicatorOf(const Library& library, const Plan& plan) {
    const uint64_t identity = mix(plan.identity, plan.size);
    const int32_t place = plan.split ? plan.parent->index : plan.index;
    const uint64_t key = mix(identity, occurrenceOf(mix(mixText(identity, "place"), place)));
    Communicator* made = newCommunicator(library, key);
    if (!made) return nullptr;
    made->size = plan.size > 0 ? plan.size : plan.presumedSize;
    made->index = plan.index;
    made->sibling = occurrenceOf(key) > 1;
    made->partial = plan.partial || made->sibling;
    made->aligned = !plan.parent || plan.parent->aligned;
    made->torchGroup = groupOfTorchCall(*pytracer_enclosing_call());
    made->device = plan.parent ? plan.parent->device : plan.device;
    if (library.driver->load() && made->device < 0) made->device = library.driver->currentDevice();
    if (made->sibling) noteSeveralDevices();
    return made;
}

Communicator* adoptUnseen(const Library& library, Real real, void* handle) {
    Communicator* unseen = newCommunicator(library, uniqueIdentity());
    if (!unseen) return nullptr;
    unseen->aligned = false;
    unseen->ready = true;
    library.driver->load();
    if (!identify(*unseen, real, handle)) describe(*unseen);
    remember(handle, unseen);
    return unseen;
}

}  // namespace

SetUp* beginSetUp(const Library& library, Real real, const Plan& plan) {
    KeepErrno keep;
    Communicator* made = communicatorOf(library, plan);
    void* memory = made ? malloc(sizeof(SetUp)) : nullptr;
    if (!memory) return nullptr;
    SetUp* setUp = new (memory) SetUp{made, plan.parent, real, plan.out, plan.device};
    if (!plan.split) describe(*made);
    Call call;
    call.layer = library.layer;
    call.op = Op::CommInit;
    call.flags = kWatched;
    call.group = plan.split ? plan.parent->group : made->group;
    call.tag = static_cast<int32_t>(plan.split);
    setUp->call = pytracer_begin(&call);
    announceBeginning(*setUp, plan);
    return setUp;
}

int endSetUp(SetUp* setUp, int result) {
    if (!setUp) return result;
    KeepErrno keep;
    Communicator& made = *setUp->made;
    if (!made.library->isFailure(result)) {
        // A child is on its parent's device, whichever is current.
        const Communicator* parent = setUp->parent;
        if (setUp->out) {
            beginMarks(made, parent ? parent->context
                                    : prepareMarks(*made.library->driver, setUp->device));
        }
        takeHandle(*setUp);
        if (deferToGroupEnd(setUp)) return result;
    }
    settleSetUp(setUp, result);
    return result;
}

void settleSetUp(SetUp* setUp, int result) {
    pytracer_mark(setUp->call, Mark::Returned, 0);
    Communicator& made = *setUp->made;
    if (made.library->isFailure(result)) return finish(setUp, result);
    takeHandle(*setUp);
    // A non-blocking split reports success at once, and only the missing handle shows otherwise.
    if (result == 0 && !(setUp->out && made.library->inProgress)) {
        const bool known = setUp->handle && identify(made, setUp->real, setUp->handle);
        __atomic_store_n(&made.ready, known, __ATOMIC_RELEASE);
        return finish(setUp, result);
    }
    forgetAtFork<forgetInProgress>();
    Lock lock(g_mutex);
    setUp->next = g_inProgress;
    __atomic_store_n(&g_inProgress, setUp, __ATOMIC_RELEASE);
}

void notePolled(const Library& library, void* handle, int state) {
    if (state != 0 && state == library.inProgress) return;
    Communicator* polled = knownCommunicator(handle);
    if (polled) noteLaunched(*polled, state == 0);
    if (polled && state != 0) announceBreakdown(*polled, library.errorText(state), false);
    finishInProgress(state, [&](const SetUp& setUp) {
        const bool parentShowsIt = polled && setUp.parent == polled && (state != 0 || !setUp.out);
        return setUp.handle == handle || parentShowsIt;
    });
}

Communicator* communicatorFor(const Library& library, Real real, void* handle) {
    Communicator* known = knownCommunicator(handle);
    if (known && __atomic_load_n(&known->ready, __ATOMIC_ACQUIRE)) return known;
    KeepErrno keep;
    if (!handle) {
        claimRank(0, -1, 0);
        return nullptr;
    }
    finishInProgress(0, [&](const SetUp& setUp) { return setUp.handle == handle; });
    known = knownCommunicator(handle);
    if (!known) return adoptUnseen(library, real, handle);
    if (!__atomic_exchange_n(&known->ready, true, __ATOMIC_ACQ_REL)) {
        if (!identify(*known, real, handle)) describe(*known);
    }
    return known;
}

void noteAborted(Communicator& communicator) {
    announceBreakdown(communicator, kAbortedText, true);
    failUnfinished(communicator);
}

TearDown::TearDown(const Library& library, void* handle, Ending ending)
    : d_library(library),
      d_handle(handle),
      d_communicator(knownCommunicator(handle)),
      d_ending(ending) {
    if (!d_communicator) return;
    Call call;
    call.layer = library.layer;
    call.op = Op::CommDestroy;
    call.group = d_communicator->group;
    call.tag = static_cast<int32_t>(ending);
    d_call = pytracer_begin(&call);
    const bool aborts = ending == Ending::Abort || ending == Ending::Revoke;
    noteLaunched(*d_communicator, false);
    if (aborts) noteAborted(*d_communicator);
    if (ending == Ending::Finalize) return;
    finishInProgress(aborts ? kAborted : 0, [&](const SetUp& setUp) {
        return setUp.made == d_communicator || setUp.parent == d_communicator;
    });
}

int TearDown::end(int result) {
    if (!d_communicator) return result;
    if (d_library.isFailure(result)) {
        pytracer_fail(d_call, result, d_library.errorText(result));
    } else if (d_ending == Ending::Destroy || d_ending == Ending::Abort) {
        endMarks(*d_communicator, d_ending == Ending::Abort);
        forget(d_handle, d_communicator);
    }
    pytracer_mark(d_call, Mark::Returned, 0);
    return result;
}

uint64_t uniqueIdentity() {
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    return mix(mix(mixText(occurrenceOf(0), host), getpid()), pytracer_now_ns());
}

uint64_t mixBytes(uint64_t hash, const void* bytes, size_t size) {
    for (size_t i = 0; i < size; ++i) hash = mix(hash, static_cast<const uint8_t*>(bytes)[i]);
    return hash;
}

}  // namespace pytracer

#include "intercept/graphs.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "device/marks.h"
#include "intercept/lock.h"
#include "recorder/key_table.h"
#include "recorder/recorder.h"
#include "recorder/session.h"

namespace pytracer {
namespace {

constexpr size_t kMostGraphs = 1 << 14;
constexpr size_t kMostCommunicators = 8;
constexpr int64_t kSignOfLifeEveryNs = 200000000;

// Never freed, since another thread may be launching the graph.
struct Contents {
    Communicator* communicators[kMostCommunicators];
    uint32_t count;
};

pthread_mutex_t g_mutex = PTHREAD_MUTEX_INITIALIZER;
Contents g_capturing;
bool g_announced;
KeyTable<kMostGraphs> g_handles;
const Contents* g_contents[kMostGraphs];
int64_t g_lastSignOfLifeNs;

void forgetGraphs() {
    g_mutex = PTHREAD_MUTEX_INITIALIZER;
    g_capturing = {};
    g_announced = false;
    memset(g_contents, 0, sizeof g_contents);
}

int32_t indexOf(void* handle) {
    return g_handles.find(mix(0, reinterpret_cast<uintptr_t>(handle))).index;
}

const Contents* contentsOf(void* handle) {
    const int32_t index = indexOf(handle);
    return index < 0 ? nullptr : __atomic_load_n(&g_contents[index], __ATOMIC_ACQUIRE);
}

void setContents(void* handle, const Contents* contents) {
    const int32_t index = handle ? indexOf(handle) : -1;
    if (index >= 0) __atomic_store_n(&g_contents[index], contents, __ATOMIC_RELEASE);
}

const Contents* takeCaptured() {
    if (!currentSession()) return nullptr;
    KeepErrno keep;
    forgetAtFork<forgetGraphs>();
    Lock lock(g_mutex);
    if (!g_announced) pytracer_event("graphs", "{}");
    g_announced = true;
    auto* contents = static_cast<Contents*>(g_capturing.count ? malloc(sizeof(Contents)) : nullptr);
    if (contents) *contents = g_capturing;
    for (uint32_t i = 0; i < g_capturing.count; ++i) describeReplays(*g_capturing.communicators[i]);
    g_capturing = {};
    return contents;
}

int endCapture(Real real, void* stream, void** graph) {
    const int result = real(stream, graph);
    const Contents* contents = takeCaptured();
    if (result == 0 && graph) setContents(*graph, contents);
    return result;
}

// Before CUDA 12 it took five arguments. Passing on registers that hold nothing does no harm.
int instantiate(Real real, void** executable, void* graph, uint64_t third, uint64_t fourth,
                uint64_t fifth) {
    const int result = real(executable, graph, third, fourth, fifth);
    if (result == 0 && executable) setContents(*executable, contentsOf(graph));
    return result;
}

int destroy(Real real, void* handle) {
    setContents(handle, nullptr);
    return real(handle);
}

Call replayOf(Layer layer, int32_t group) {
    Call call;
    call.layer = layer;
    call.op = Op::Coalesced;
    call.flags = kReplay;
    call.group = group;
    return call;
}

// A graph without collectives only shows that the job moves, and a server launches thousands.
void giveSignOfLife(Layer layer) {
    const int64_t now = pytracer_now_ns();
    const int64_t sinceNs = now - __atomic_load_n(&g_lastSignOfLifeNs, __ATOMIC_RELAXED);
    if (sinceNs >= 0 && sinceNs < kSignOfLifeEveryNs) return;
    __atomic_store_n(&g_lastSignOfLifeNs, now, __ATOMIC_RELAXED);
    Call call;
    call.layer = layer;
    call.op = Op::GraphLaunch;
    pytracer_mark(pytracer_begin(&call), Mark::Returned, 0);
}

Span* openSpanFor(const Contents& contents, const Library& library, void* stream) {
    const Communicator& first = *contents.communicators[0];
    if (!first.context || library.driver->capture(stream) != Capture::None) return nullptr;
    return openSpan(*first.context, stream, contents.count);
}

template <const Library& Collectives>
int launch(Real real, void* executable, void* stream) {
    if (!currentSession()) return real(executable, stream);
    const Contents* contents = contentsOf(executable);
    if (!contents) {
        giveSignOfLife(Collectives.layer);
        return real(executable, stream);
    }
    uint64_t calls[kMostCommunicators];
    for (uint32_t i = 0; i < contents->count; ++i) {
        const Call call = replayOf(Collectives.layer, contents->communicators[i]->replays);
        calls[i] = pytracer_begin(&call);
    }
    Span* span = openSpanFor(*contents, Collectives, stream);
    for (uint32_t i = 0; span && i < contents->count; ++i) {
        addToSpan(*span, calls[i], *contents->communicators[i]);
    }
    const int result = real(executable, stream);
    if (span) closeSpan(span, result == 0);
    for (uint32_t i = 0; i < contents->count; ++i) {
        if (result != 0) pytracer_fail(calls[i], result, "the launch of a graph failed");
        pytracer_mark(calls[i], Mark::Returned, 0);
    }
    return result;
}

constexpr EntryPoint kEntryPoints[] = {
    {"cudaStreamEndCapture", Wrappers<endCapture>::wrap},
    {"cudaGraphInstantiate", Wrappers<instantiate>::wrap},
    {"cudaGraphInstantiateWithFlags", Wrappers<instantiate>::wrap},
    {"cudaGraphInstantiateWithParams", Wrappers<instantiate>::wrap},
    {"cudaGraphLaunch", Wrappers<launch<kNccl>>::wrap},
    {"cudaGraphDestroy", Wrappers<destroy>::wrap},
    {"cudaGraphExecDestroy", Wrappers<destroy>::wrap},
    {"aclmdlRICaptureEnd", Wrappers<endCapture>::wrap},
    {"aclmdlRIExecuteAsync", Wrappers<launch<kHccl>>::wrap},
    {"aclmdlRIDestroy", Wrappers<destroy>::wrap},
};

}  // namespace

const EntryPoint* graphEntryPointNamed(const char* name) {
    if (strncmp(name, "cuda", 4) != 0 && strncmp(name, "aclmdlRI", 8) != 0) return nullptr;
    for (const EntryPoint& entry : kEntryPoints) {
        if (strcmp(name, entry.name) == 0) return &entry;
    }
    return nullptr;
}

void noteCaptured(Communicator& communicator) {
    forgetAtFork<forgetGraphs>();
    Lock lock(g_mutex);
    Communicator** end = g_capturing.communicators + g_capturing.count;
    if (std::find(g_capturing.communicators, end, &communicator) != end) return;
    if (g_capturing.count < kMostCommunicators) {
        g_capturing.communicators[g_capturing.count++] = &communicator;
    }
}

}  // namespace pytracer

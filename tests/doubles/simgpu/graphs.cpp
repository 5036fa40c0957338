// Stream capture and graphs. A graph is a list in the order of capture, which respects every
// dependency, so its branches never overlap.
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "runtime.h"

namespace simgpu {

// Its destructor runs, on another thread, once no graph and no running launch refers to it.
using UserObject = std::shared_ptr<void>;

struct Executable {
    std::vector<Node> nodes;
    std::vector<UserObject> objects;
};

struct Graph {
    uint64_t id;
    cudaStreamCaptureMode mode;
    std::thread::id thread;
    std::vector<Stream*> streams;  // the origin first; empty once the capture has ended
    bool invalid = false;
    Executable contents;
};

namespace {

std::mutex g_lock;
auto& g_captures = *new std::vector<Graph*>;
thread_local cudaStreamCaptureMode t_mode = cudaStreamCaptureModeGlobal;

Graph* graphOf(cudaGraph_t handle) {
    return reinterpret_cast<Graph*>(handle);
}

bool forbidsUnsafeCalls(const Graph& capture) {
    if (t_mode == cudaStreamCaptureModeRelaxed) return false;
    if (capture.thread == std::this_thread::get_id()) {
        return capture.mode != cudaStreamCaptureModeRelaxed;
    }
    return t_mode == cudaStreamCaptureModeGlobal && capture.mode == cudaStreamCaptureModeGlobal;
}

Task inOrder(const Executable& executable) {
    std::deque<Task> tasks;
    for (const Node& node : executable.nodes) tasks.push_back(node());
    return [tasks, objects = executable.objects]() mutable {
        if (tasks.empty()) return Poll::Done;
        const Poll result = tasks.front()();
        if (result == Poll::Done) tasks.pop_front();
        return result == Poll::Blocked ? Poll::Blocked : Poll::Advanced;
    };
}

}  // namespace

void addNode(Graph* graph, Node node) {
    std::lock_guard held(g_lock);
    graph->contents.nodes.push_back(std::move(node));
}

void joinCapture(Stream* stream, Graph* graph) {
    std::lock_guard held(g_lock);
    if (stream->capture.exchange(graph) != graph) graph->streams.push_back(stream);
}

bool isBeingCaptured(const Graph* graph) {
    std::lock_guard held(g_lock);
    return std::ranges::count(g_captures, graph) > 0;
}

void invalidate(Graph* graph) {
    std::lock_guard held(g_lock);
    if (std::ranges::count(g_captures, graph)) graph->invalid = true;
}

cudaError_t checkUnsafeCall() {
    std::lock_guard held(g_lock);
    cudaError_t result = cudaSuccess;
    for (Graph* capture : g_captures) {
        if (!forbidsUnsafeCalls(*capture)) continue;
        capture->invalid = true;
        result = cudaErrorStreamCaptureUnsupported;
    }
    return result;
}

}  // namespace simgpu

using namespace simgpu;

extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
    std::swap(t_mode, *mode);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
    static std::atomic<uint64_t> made;
    if (!handle || handle == cudaStreamLegacy) return finish(cudaErrorStreamCaptureUnsupported);
    if (streamOf(handle)->capture) return finish(cudaErrorIllegalState);
    auto* graph = new Graph{++made, mode, std::this_thread::get_id(), {}, false, {}};
    joinCapture(streamOf(handle), graph);
    std::lock_guard held(g_lock);
    g_captures.push_back(graph);
    return finish();
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* made) {
    Graph* graph = streamOf(handle)->capture;
    if (!graph) return finish(cudaErrorIllegalState);
    std::lock_guard held(g_lock);
    if (graph->streams[0] != streamOf(handle)) return finish(cudaErrorStreamCaptureUnmatched);
    for (Stream* stream : std::exchange(graph->streams, {})) stream->capture = nullptr;
    std::erase(g_captures, graph);
    *made = graph->invalid ? nullptr : reinterpret_cast<cudaGraph_t>(graph);
    return finish(graph->invalid ? cudaErrorStreamCaptureInvalidated : cudaSuccess);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* handle,
                                     const cudaGraphNode_t** dependencies,
                                     const cudaGraphEdgeData** edges, size_t* count) {
    Graph* graph = streamOf(stream)->capture;
    if (!graph) return finish(answer(status, cudaStreamCaptureStatusNone));
    std::lock_guard held(g_lock);
    *status = graph->invalid ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
    answer(id, graph->id);
    answer(handle, reinterpret_cast<cudaGraph_t>(graph));
    answer(dependencies, nullptr);
    answer(edges, nullptr);
    return finish(answer(count, 0));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
    return cudaStreamGetCaptureInfo(stream, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t*,
                                                const cudaGraphEdgeData*, size_t, unsigned) {
    return finish(streamOf(stream)->capture ? cudaSuccess : cudaErrorIllegalState);
}

cudaError_t cudaGraphAddDependencies(cudaGraph_t, const cudaGraphNode_t*, const cudaGraphNode_t*,
                                     const cudaGraphEdgeData*, size_t) {
    return finish();
}

cudaError_t cudaGraphAddEventRecordNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                        const cudaGraphNode_t*, size_t, cudaEvent_t event) {
    addNode(graphOf(graph), recording(event));
    return finish(answer(node, reinterpret_cast<cudaGraphNode_t>(graph)));
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
    if (nodes) die("the nodes of a graph have no handles");
    return finish(answer(count, graphOf(graph)->contents.nodes.size()));
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* made, void* data, cudaHostFn_t destroy, unsigned,
                                 unsigned) {
    auto* object = new UserObject(data, [=](void*) { std::thread(destroy, data).detach(); });
    return finish(answer(made, reinterpret_cast<cudaUserObject_t>(object)));
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t handle, unsigned,
                                      unsigned flags) {
    auto* object = reinterpret_cast<UserObject*>(handle);
    std::lock_guard held(g_lock);
    graphOf(graph)->contents.objects.push_back(*object);
    if (flags & cudaGraphUserObjectMove) delete object;
    return finish();
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* made, cudaGraph_t graph, unsigned long long) {
    auto* executable = new Executable(graphOf(graph)->contents);
    return finish(answer(made, reinterpret_cast<cudaGraphExec_t>(executable)));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* made, cudaGraph_t graph,
                                          unsigned long long flags) {
    return cudaGraphInstantiate(made, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    return finish(enqueue(streamOf(stream), inOrder(*reinterpret_cast<Executable*>(executable))));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    graphOf(graph)->contents = {};  // events may still point to the rest
    return finish();
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    delete reinterpret_cast<Executable*>(executable);
    return finish();
}

}  // extern "C"

// The simulated device: ordered queues that one background thread works off.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "identity.h"

namespace simgpu {

constexpr int kClockKhz = 1000000;  // one cycle is one nanosecond
constexpr size_t kMemoryBytes = size_t{16} << 30;

// One piece of queued work. It is polled until it is Done, and must never block.
enum class Poll { Blocked, Advanced, Done };
using Task = std::function<Poll()>;

// What a graph holds: it makes a fresh task for each launch.
using Node = std::function<Task()>;
struct Graph;

struct Stream {
    int device;
    int priority;
    uint64_t id;
    std::deque<Task> tasks;
    std::atomic<uint64_t> queued{0}, finished{0};
    std::atomic<Graph*> capture{nullptr};
};

struct Allocation {
    char* base;
    size_t bytes;
    cudaMemoryType type;
    int device;
    bool owned;
};

uint64_t nowNs();
bool verbose();
[[noreturn]] void die(const std::string& why);

int deviceCount();
int cardOf(int device);
int& currentDevice();  // of this thread
bool& threadHasContext();
std::atomic<bool>& contextIsActive(int device);
std::atomic<cudaError_t>& stickyError();
std::atomic<uint64_t>& queriesBlockUntilNs();
std::atomic<uint64_t>& driverQueriesBlockUntilNs();

Stream* newStream(int priority);
Stream* streamOf(cudaStream_t handle);
// Waits while the launch queue is full. During a capture the task goes into the graph instead.
cudaError_t enqueue(Stream* stream, Task task);
Task once(std::function<void()> action);
Task lasting(double seconds);
Task failing(cudaError_t error);

// The host's waits. They spin, as the driver's do by default, and end at a sticky error.
cudaError_t waitUntil(const std::function<bool()>& condition);
cudaError_t synchronize(Stream* stream);
cudaError_t synchronizeDevice();

void* allocate(size_t bytes, cudaMemoryType type);
void adopt(void* memory, size_t bytes, cudaMemoryType type);
void release(void* memory);
bool findAllocation(const void* address, Allocation& found);

// graphs.cpp
void addNode(Graph* graph, Node node);

// kernels.cpp
struct Kernel {
    std::string name;
};
void nameKernel(const void* hostFunction, const char* name);
Kernel* kernelOf(const void* hostFunction);
cudaError_t launch(const Kernel* kernel, cudaStream_t stream, void** parameters, void** extra);

// nccl_kernel.cpp
std::atomic<bool>& linkIsDead(int device);
void useNcclFunctionTable(const int* rowToId, size_t rows);
Task ncclKernel(const void* arguments, size_t bytes, int device);

// redirect.cpp
void* ownFunction(const std::string& name);
void redirectStaticRuntime();

}  // namespace simgpu

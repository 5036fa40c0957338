// Device memory, which is host memory.
#include <cstring>

#include "runtime.h"

using namespace simgpu;

namespace {

bool isPageable(const void* address) {
    Allocation allocation;
    return !findAllocation(address, allocation);
}

cudaError_t allocateInto(void** memory, size_t bytes, cudaMemoryType type) {
    if (const cudaError_t refusal = checkUnsafeCall()) return finish(refusal);
    *memory = allocate(bytes, type);
    return finish(*memory ? cudaSuccess : cudaErrorMemoryAllocation);
}

cudaError_t synchronizeAndRelease(void* memory) {
    if (const cudaError_t refusal = checkUnsafeCall()) return finish(refusal);
    if (memory && synchronizeDevice() == cudaSuccess) release(memory);
    return finish();
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** memory, size_t bytes) {
    return allocateInto(memory, bytes, cudaMemoryTypeDevice);
}
cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t) {
    return cudaMalloc(memory, bytes);
}
cudaError_t cudaMallocFromPoolAsync(void** memory, size_t bytes, cudaMemPool_t, cudaStream_t) {
    return cudaMalloc(memory, bytes);
}
cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
    return allocateInto(memory, bytes, cudaMemoryTypeHost);
}
cudaError_t cudaFree(void* memory) {
    return synchronizeAndRelease(memory);
}
cudaError_t cudaFreeHost(void* memory) {
    return synchronizeAndRelease(memory);
}
cudaError_t cudaHostUnregister(void* memory) {
    return synchronizeAndRelease(memory);
}
cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
    return finish(enqueue(streamOf(stream), once([memory] { release(memory); })));
}
cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned) {
    adopt(memory, bytes, cudaMemoryTypeHost);
    return finish();
}
cudaError_t cudaHostGetDevicePointer(void** onDevice, void* onHost, unsigned) {
    return finish(answer(onDevice, onHost));
}
cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps*) {
    return finish(answer(pool, reinterpret_cast<cudaMemPool_t>(1)));
}
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) {
    return finish();
}
cudaError_t cudaMemPoolDestroy(cudaMemPool_t) {
    return finish();
}
cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
    answer(available, kMemoryBytes);
    return finish(answer(total, kMemoryBytes));
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
    *attributes = {};
    if (Allocation allocation; findAllocation(address, allocation)) {
        attributes->type = allocation.type;
        attributes->device = allocation.device;
        attributes->devicePointer = const_cast<void*>(address);
        if (allocation.type == cudaMemoryTypeHost)
            attributes->hostPointer = attributes->devicePointer;
    }
    return finish();
}
// As on a GPU, a pageable source is staged at once, and a pageable target makes the host wait.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t handle) {
    Stream* stream = streamOf(handle);
    std::shared_ptr<std::string> staged;
    if (isPageable(from)) {
        staged = std::make_shared<std::string>(static_cast<const char*>(from), bytes);
    }
    enqueue(stream, once([=] { memmove(to, staged ? staged->data() : from, bytes); }));
    return finish(isPageable(to) ? synchronize(stream) : cudaSuccess);
}
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
    cudaMemcpyAsync(to, from, bytes, kind, nullptr);
    return cudaStreamSynchronize(nullptr);
}
cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
    return finish(enqueue(streamOf(stream), once([=] { memset(memory, value, bytes); })));
}
cudaError_t cudaMemset(void* memory, int value, size_t bytes) {
    return cudaMemsetAsync(memory, value, bytes, nullptr);
}

}  // extern "C"

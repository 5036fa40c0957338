// What the real torch_npu needs of libascendcl.so beyond acl.cpp: memory, streams and queries.
// Device memory is host memory, and operators compute nothing.
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

#include "device.h"

namespace {

std::mutex g_mutex;
std::vector<void*>& g_streams = *new std::vector<void*>;

template <typename T>
int answer(T* place, T value) {
    *place = value;
    return 0;
}

}  // namespace

extern "C" {

const char* aclrtGetSocName() {
    return "Ascend910B3";
}

const char* aclGetRecentErrMsg() {
    return "";
}

int aclrtGetDeviceCount(uint32_t* count) {
    return answer(count, 8u);
}

int aclrtGetSysParamOpt(int, int64_t* value) {
    return answer(value, int64_t{0});
}

int aclrtQueryEventWaitStatus(void*, int* status) {
    return answer(status, 0);
}

int aclrtGetMemInfo(int, size_t* free, size_t* total) {
    return answer(free, *total = size_t{1} << 32);
}

int aclrtMallocHost(void** memory, size_t bytes) {
    return posix_memalign(memory, 512, bytes);
}

int aclrtMalloc(void** memory, size_t bytes, int) {
    return aclrtMallocHost(memory, bytes);
}

int aclrtMallocAlign32(void** memory, size_t bytes, int) {
    return aclrtMallocHost(memory, bytes);
}

int aclrtMemcpy(void* to, size_t, const void* from, size_t bytes, int) {
    memmove(to, from, bytes);
    return 0;
}

int aclrtMemcpyAsync(void* to, size_t, const void* from, size_t bytes, int, void* stream) {
    stand_in::enqueue(stream, [=] { memmove(to, from, bytes); });
    return 0;
}

int aclrtCreateStream(void** stream) {
    std::lock_guard<std::mutex> lock(g_mutex);
    return answer(stream, g_streams.emplace_back(stand_in_stream()));
}

int aclrtCreateStreamWithConfig(void** stream, uint32_t, uint32_t) {
    return aclrtCreateStream(stream);
}

int aclrtSynchronizeStream(void* stream) {
    stand_in_synchronize(stream);
    return 0;
}

int aclrtSynchronizeStreamWithTimeout(void* stream, int32_t) {
    return aclrtSynchronizeStream(stream);
}

int aclrtSynchronizeDevice() {
    std::unique_lock<std::mutex> lock(g_mutex);
    const std::vector<void*> streams = g_streams;
    lock.unlock();
    for (void* stream : streams) stand_in_synchronize(stream);
    return 0;
}
}

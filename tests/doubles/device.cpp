#include "device.h"

#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <thread>
#include <utility>

namespace stand_in {
namespace {

class Stream {
  public:
    Stream() { std::thread(&Stream::run, this).detach(); }

    void push(Work work) {
        std::lock_guard<std::mutex> lock(d_mutex);
        d_queue.push_back(std::move(work));
        d_changed.notify_all();
    }

    bool isIdle() {
        std::lock_guard<std::mutex> lock(d_mutex);
        return d_queue.empty();
    }

    std::atomic<bool> capturing{false};
    std::vector<Work> captured;

  private:
    void run() {
        std::unique_lock<std::mutex> lock(d_mutex);
        while (true) {
            d_changed.wait(lock, [&] { return !d_queue.empty(); });
            const Work work = d_queue.front();
            lock.unlock();
            work();
            lock.lock();
            d_queue.pop_front();
        }
    }

    std::mutex d_mutex;
    std::condition_variable d_changed;
    std::deque<Work> d_queue;
};

std::atomic<int> g_captures;

Stream& streamOf(void* handle) {
    if (handle) return *static_cast<Stream*>(handle);
    static Stream* const byDefault = new Stream;
    return *byDefault;
}

bool isDue(const char* setting, const char* name, std::atomic<int>& calls) {
    const size_t length = strlen(name);
    return setting && strncmp(setting, name, length) == 0 && setting[length] == ':' &&
           calls++ >= atoi(setting + length + 1);
}

}  // namespace

void enqueue(void* stream, Work work) {
    if (isCapturing(stream)) return streamOf(stream).captured.push_back(std::move(work));
    streamOf(stream).push(std::move(work));
}

std::vector<Work> endCapture(void* stream) {
    streamOf(stream).capturing = false;
    --g_captures;
    return std::exchange(streamOf(stream).captured, {});
}

void synchronize(void* stream) {
    while (!streamOf(stream).isIdle()) sched_yield();
}

bool isCapturing(void* stream) {
    return stream && streamOf(stream).capturing;
}

bool anyStreamIsCapturing() {
    return g_captures > 0;
}

bool fails(const char* name) {
    static const char* const setting = getenv("STAND_IN_FAIL");
    static std::atomic<int> calls;
    return isDue(setting, name, calls);
}

void mayBlock(const char* name) {
    static const char* const setting = getenv("STAND_IN_BLOCK");
    static std::atomic<int> calls;
    while (isDue(setting, name, calls)) sleep(1);
}

void violation(const char* what) {
    fprintf(stderr, "stand-in: %s\n", what);
    abort();
}

uint64_t deviceClockNs() {
    return std::chrono::steady_clock::now().time_since_epoch().count();
}

}  // namespace stand_in

using namespace stand_in;

void* stand_in_stream() {
    return new Stream;
}

void stand_in_kernel(void* stream, int milliseconds) {
    enqueue(stream, [=] {
        while (milliseconds < 0) sleep(1);
        usleep(milliseconds * 1000);
    });
}

void stand_in_capture(void* stream, int on) {
    if (!on) return void(endCapture(stream));
    streamOf(stream).capturing = true;
    ++g_captures;
}

#include "device.h"

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <thread>

namespace stand_in {
namespace {

class Stream {
  public:
    Stream() { std::thread(&Stream::run, this).detach(); }

    void push(std::function<void()> work) {
        std::lock_guard<std::mutex> lock(d_mutex);
        d_queue.push_back(std::move(work));
        d_changed.notify_all();
    }

    void synchronize() {
        std::unique_lock<std::mutex> lock(d_mutex);
        d_changed.wait(lock, [&] { return d_queue.empty(); });
    }

    std::atomic<bool> capturing{false};

  private:
    void run() {
        std::unique_lock<std::mutex> lock(d_mutex);
        while (true) {
            d_changed.wait(lock, [&] { return !d_queue.empty(); });
            const std::function<void()> work = d_queue.front();
            lock.unlock();
            work();
            lock.lock();
            d_queue.pop_front();
            d_changed.notify_all();
        }
    }

    std::mutex d_mutex;
    std::condition_variable d_changed;
    std::deque<std::function<void()>> d_queue;
};

std::atomic<int> g_captures;

Stream& streamOf(void* handle) {
    if (handle) return *static_cast<Stream*>(handle);
    static Stream* const byDefault = new Stream;
    return *byDefault;
}

}  // namespace

void enqueue(void* stream, std::function<void()> work) {
    if (!isCapturing(stream)) streamOf(stream).push(std::move(work));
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
    if (!setting) return false;
    const size_t length = strlen(name);
    return strncmp(setting, name, length) == 0 && setting[length] == ':' &&
           calls++ >= atoi(setting + length + 1);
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

void stand_in_synchronize(void* stream) {
    streamOf(stream).synchronize();
}

void stand_in_kernel(void* stream, int milliseconds) {
    enqueue(stream, [=] {
        while (milliseconds < 0) sleep(1);
        usleep(milliseconds * 1000);
    });
}

void stand_in_capture(void* stream, int on) {
    streamOf(stream).capturing = on;
    g_captures += on ? 1 : -1;
}

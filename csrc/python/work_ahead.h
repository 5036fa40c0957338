// Does numbered tasks on other threads, a few ahead of a reader that takes their results in order.
// Python's own threads would wait milliseconds for the interpreter's lock after each.
#pragma once

#include <sched.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace pytracer {

// Linux wakes a thread on the CPU of its waker, and may leave it there beside an idle one.
inline void keepOff(int cpu) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2) return;
    CPU_CLR(cpu, &allowed);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

template <typename Result>
class WorkAhead {
  public:
    // `bytes` says how much memory each result takes.
    WorkAhead(std::vector<uint64_t> bytes, std::function<Result(size_t)> task)
        : d_bytes(std::move(bytes)), d_task(std::move(task)) {
        try {
            while (d_threads.size() < std::min(kThreads, d_bytes.size() / kTasksPerThread)) {
                d_threads.emplace_back([this, readersCpu = sched_getcpu()] {
                    keepOff(readersCpu);
                    work();
                });
            }
        } catch (const std::system_error&) {
            // At a limit on threads the reader does the work.
        }
    }

    ~WorkAhead() {
        std::unique_lock lock(d_mutex);
        d_isAbandoned = true;
        lock.unlock();
        d_room.notify_all();
        for (std::thread& thread : d_threads) thread.join();
    }

    bool isDone() const { return d_taken == d_bytes.size(); }

    // Throws what the task threw.
    Result next() {
        std::unique_lock lock(d_mutex);
        while (!isReady() && canStart()) doOne(lock);
        std::future<Result> result = std::move(d_ahead.front());
        d_ahead.pop_front();
        d_bytesAhead -= d_bytes[d_taken++];
        const bool runsLow = d_ahead.size() <= kMostAhead / 2;  // waking a thread for each is slow
        lock.unlock();
        if (runsLow) d_room.notify_one();
        return result.get();
    }

  private:
    // More than most machines have cores to spare, since a cold read keeps its thread waiting.
    static constexpr size_t kThreads = 4;
    static constexpr size_t kTasksPerThread = 8, kMostAhead = 24, kMostBytesAhead = 32 << 20;

    size_t started() const { return d_taken + d_ahead.size(); }

    bool isReady() const {
        const std::chrono::seconds now(0);
        return !d_ahead.empty() && d_ahead.front().wait_for(now) == std::future_status::ready;
    }

    bool canStart() const {
        if (started() == d_bytes.size() || d_ahead.size() == kMostAhead) return false;
        return d_ahead.empty() || d_bytesAhead + d_bytes[started()] <= kMostBytesAhead;
    }

    void doOne(std::unique_lock<std::mutex>& lock) {
        const size_t number = started();
        std::packaged_task<Result()> task([this, number] { return d_task(number); });
        d_ahead.push_back(task.get_future());
        d_bytesAhead += d_bytes[number];
        lock.unlock();
        task();
        lock.lock();
    }

    void work() {
        for (std::unique_lock lock(d_mutex);; doOne(lock)) {
            d_room.wait(lock, [this] { return d_isAbandoned || canStart(); });
            if (d_isAbandoned) return;
        }
    }

    const std::vector<uint64_t> d_bytes;
    const std::function<Result(size_t)> d_task;
    std::mutex d_mutex;
    std::condition_variable d_room;
    std::deque<std::future<Result>> d_ahead;
    size_t d_taken = 0;
    uint64_t d_bytesAhead = 0;
    bool d_isAbandoned = false;
    std::vector<std::thread> d_threads;
};

}  // namespace pytracer

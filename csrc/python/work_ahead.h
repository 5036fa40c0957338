// Does numbered tasks on other threads, ahead of a reader that takes their results in order.
// Python's own threads would wait milliseconds for the interpreter's lock after each.
#pragma once

#include <sched.h>
#include <sys/resource.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace pytracer {

inline size_t spareCpus() {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) - 1 : SIZE_MAX;
}

// How often this thread has slept, as it does for a file that is not in memory.
inline long sleepCount() {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

// Linux wakes a thread on the CPU of its waker, and may leave it there beside an idle one.
inline void keepOff(int cpu) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2) return;
    CPU_CLR(cpu, &allowed);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

// How many results may wait for the reader, and how much memory they may take.
struct Lead {
    size_t results;
    uint64_t bytes;
};

template <typename Result>
class WorkAhead {
  public:
    // Gets its number, and its entry in `bytes`, which it may correct.
    using Task = std::function<Result(size_t, uint64_t&)>;

    // `bytes` says how much memory each result takes.
    WorkAhead(std::vector<uint64_t> bytes, Lead most, Task task)
        : d_bytes(std::move(bytes)), d_most(most), d_task(std::move(task)) {
        hire(std::min(spareCpus(), kMostBusyThreads));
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
        if (d_sleepyStreak >= kTasksPerThread) hire(kMostThreads);
        while (!isReady() && canStart()) doOne(lock);
        std::future<Result> result = std::move(d_ahead.front());
        d_ahead.pop_front();
        d_bytesAhead -= d_bytes[d_taken++];
        const bool runsLow =
            d_ahead.size() <= d_most.results / 2;  // waking a thread for each is slow
        lock.unlock();
        if (runsLow) d_room.notify_one();
        return result.get();
    }

  private:
    // Threads beyond the spare CPUs help only while reads keep them waiting. Otherwise they take
    // turns, and the reader stands still whenever the one with its result is off the CPU.
    static constexpr size_t kMostBusyThreads = 4, kMostThreads = 8;
    static constexpr size_t kTasksPerThread = 8;

    void hire(size_t wanted) try {
        while (d_threads.size() < std::min(wanted, d_bytes.size() / kTasksPerThread)) {
            d_threads.emplace_back([this, readersCpu = sched_getcpu()] {
                keepOff(readersCpu);
                work();
            });
        }
    } catch (const std::system_error&) {
        // At a limit on threads the reader does the work.
    }

    size_t started() const { return d_taken + d_ahead.size(); }

    bool isReady() const {
        const std::chrono::seconds now(0);
        return !d_ahead.empty() && d_ahead.front().wait_for(now) == std::future_status::ready;
    }

    bool canStart() const {
        if (started() == d_bytes.size() || d_ahead.size() == d_most.results) return false;
        return d_ahead.empty() || d_bytesAhead + d_bytes[started()] <= d_most.bytes;
    }

    void doOne(std::unique_lock<std::mutex>& lock) {
        const size_t number = started();
        uint64_t bytes = d_bytes[number];
        std::packaged_task<Result()> task([&] { return d_task(number, bytes); });
        d_ahead.push_back(task.get_future());
        d_bytesAhead += bytes;
        lock.unlock();
        const long sleeps = sleepCount();
        task();
        const bool hasSlept = sleepCount() > sleeps;
        lock.lock();
        if (number >= d_taken) d_bytesAhead += bytes - std::exchange(d_bytes[number], bytes);
        d_sleepyStreak = hasSlept ? d_sleepyStreak + 1 : 0;
    }

    void work() {
        for (std::unique_lock lock(d_mutex);; doOne(lock)) {
            d_room.wait(lock, [this] { return d_isAbandoned || canStart(); });
            if (d_isAbandoned) return;
        }
    }

    std::vector<uint64_t> d_bytes;
    const Lead d_most;
    const Task d_task;
    std::mutex d_mutex;
    std::condition_variable d_room;
    std::deque<std::future<Result>> d_ahead;
    size_t d_taken = 0;
    size_t d_sleepyStreak = 0;  // tasks in a row that slept
    uint64_t d_bytesAhead = 0;
    bool d_isAbandoned = false;
    std::vector<std::thread> d_threads;
};

}  // namespace pytracer

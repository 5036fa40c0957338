// Stands in for a gloo Work and forwards everything to it. `wait` bypasses the dispatcher, and
// some ops have no future, so this is the only way to see that a rank is blocked.
#pragma once

#include <atomic>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "recorder/recorder.h"

namespace pytracer {

inline void recordFailure(uint64_t call, const std::exception_ptr& error) noexcept {
    try {
        if (error) std::rethrow_exception(error);
        pytracer_fail(call, -1, nullptr);
    } catch (const c10::Error& raised) {
        pytracer_fail(call, -1, raised.what_without_backtrace());
    } catch (const std::exception& raised) {
        pytracer_fail(call, -1, raised.what());
    } catch (...) {
        pytracer_fail(call, -1, nullptr);
    }
}

inline c10d::Work* workIn(const c10::IValue& capsule) {
    void* held = const_cast<void*>(capsule.internalToPointer());
    return static_cast<c10d::Work*>(static_cast<c10::intrusive_ptr_target*>(held));
}

// PYTRACER_WORK_HAS_* come from the build, which reads this torch's Work.hpp.
class WatchedWork final : public c10d::Work {
  public:
    // Swaps, since every change of a reference count is an atomic operation.
    static WatchedWork* replace(c10::IValue& capsule, uint64_t id, const Call& call) {
        auto owner = c10::make_intrusive<WatchedWork>(workIn(capsule), id, call);
        WatchedWork* watched = owner.get();
        watched->d_capsule = c10::IValue::make_capsule(std::move(owner));
        watched->d_capsule.swap(capsule);
        return watched;
    }

    WatchedWork(c10d::Work* work, uint64_t id, const Call& call)
        : c10d::Work(-1, work->retrieveOpType()),
          d_work(work),
          d_id(id),
          d_group(call.group),
          d_tag(call.tag),
          d_sourceUnknown(call.op == Op::Recv && call.peer == kNoPeer) {}

    bool wait(std::chrono::milliseconds timeout) override {
        pytracer_mark(d_id, Mark::WaitBegan, 0);
        bool finished;
        try {
            finished = d_work->wait(timeout);
        } catch (const std::exception&) {
            // A wait with a limit of its own gives up without ending the call.
            if (timeout == kNoTimeout || d_work->isCompleted()) {
                recordFailure(d_id, std::current_exception());
            }
            pytracer_mark(d_id, Mark::WaitEnded, 0);
            throw;
        }
        if (finished && d_sourceUnknown && d_sourceUnknown.exchange(false)) resolveSource();
        pytracer_mark(d_id, Mark::WaitEnded, finished);
        leaveRegistry();
        return finished;
    }

    void synchronize() override {
        d_work->synchronize();
        leaveRegistry();
    }

    // Whoever takes the future may never call wait, as DDP does not.
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
        auto future = d_work->getFuture();
        watch(*future);
        return future;
    }

    void watch(c10::ivalue::Future& future) {
        if (d_watchingFuture.exchange(true)) return;
        future.addCallback([id = d_id](c10::ivalue::Future& done) {
            if (done.hasError()) {
                recordFailure(id, done.exception_ptr());
            } else {
                pytracer_mark(id, Mark::Done, 0);
            }
        });
    }

    bool isCompleted() override { return d_work->isCompleted(); }
    bool isSuccess() const override { return d_work->isSuccess(); }
    std::exception_ptr exception() const override { return d_work->exception(); }
    int sourceRank() const override { return d_work->sourceRank(); }
    std::vector<at::Tensor> result() override { return d_work->result(); }
    void abort() override { d_work->abort(); }
#ifdef PYTRACER_WORK_HAS_blockCurrentStream
    void blockCurrentStream() override { d_work->blockCurrentStream(); }
#endif
#ifdef PYTRACER_WORK_HAS_getFutureResult
    c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override {
        return d_work->getFutureResult();
    }
#endif
#ifdef PYTRACER_WORK_HAS_getDuration
    float getDuration() const override { return d_work->getDuration(); }
#endif
#ifdef PYTRACER_WORK_HAS_getSequencenumber
    uint64_t getSequencenumber() const override { return d_work->getSequencenumber(); }
#endif
#ifdef PYTRACER_WORK_HAS_getTimeout
    std::chrono::milliseconds getTimeout() const override { return d_work->getTimeout(); }
#endif
#ifdef PYTRACER_WORK_HAS_getCompletionKey
    uint64_t getCompletionKey() const override { return d_work->getCompletionKey(); }
#endif

  private:
    void resolveSource() noexcept {
        try {
            pytracer_resolve_source(d_id, d_group, d_work->sourceRank(), d_tag);
        } catch (const std::exception&) {
            // The source stays unknown.
        }
    }

    // torch registered this object, not the one that it stands in for.
    void leaveRegistry() {
#ifdef PYTRACER_HAS_WORK_REGISTRY
        // Asking takes a lock, and the registry would be a second owner.
        if (c10::raw::intrusive_ptr::use_count(this) > 1 &&
            c10d::allow_inflight_collective_as_graph_input()) {
            c10d::unregister_work(
                c10::intrusive_ptr<c10d::Work>::unsafe_reclaim_from_nonowning(this));
        }
#endif
    }

    c10::IValue d_capsule;  // owns the work
    c10d::Work* d_work;
    uint64_t d_id;
    int32_t d_group;
    int32_t d_tag;
    std::atomic<bool> d_sourceUnknown;
    std::atomic<bool> d_watchingFuture{false};
};

}  // namespace pytracer

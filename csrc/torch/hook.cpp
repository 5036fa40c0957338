// A boxed kernel for every c10d op at the BackendSelect key: it records and redispatches.
// Compiled against the job's own torch by pytracer/collector/hook/build.py. Never unloaded.
#include <ATen/core/dispatch/Dispatcher.h>
#include <pthread.h>
#include <torch/library.h>

#include "torch/groups.h"
#include "torch/signature.h"
#include "torch/watched_work.h"

namespace torch::autograd {
TORCH_API int get_current_graph_task_id();  // its header adds seconds to the build
}

namespace pytracer {
namespace {

constexpr c10::DispatchKeySet kBelowHook(c10::DispatchKeySet::FULL_AFTER,
                                         c10::DispatchKey::BackendSelect);

// Never destroyed: other threads can still be in collectives while the process exits.
Groups* g_groups;

bool hasFuture(Op op) {
    return op != Op::Send && op != Op::Recv && op != Op::ReduceScatter;
}

// gloo only checks arguments before it queues a collective, so what it throws no peer has seen.
bool neverReachedPeers(const Call& call, bool onGloo) {
    const bool talksAtOnce = !hasFuture(call.op) || call.op == Op::MonitoredBarrier;
    return onGloo && !talksAtOnce;
}

class Enclosing {
  public:
    Enclosing(uint64_t& current, uint64_t call) : d_current(current) { d_current = call; }
    ~Enclosing() { d_current = 0; }

  private:
    uint64_t& d_current;
};

class Kernel final : public c10::OperatorKernel {
  public:
    explicit Kernel(const c10::FunctionSchema& schema)
        : d_signature(schema),
          d_returnsWork(!schema.returns().empty() && schema.returns().back().type()->str().find(
                                                         "c10d.Work") != std::string::npos) {}

    bool takesGroup() const { return d_signature.groupArgument() >= 0; }

    void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack) {
        Call call;
        bool onGloo = false;
        uint64_t& current = *pytracer_enclosing_call();  // a backend may call an op inside its own
        const uint64_t id = current ? 0 : begin(keys, *stack, call, onGloo);
        if (id == 0) return op.redispatchBoxed(keys & kBelowHook, stack);
        try {
            Enclosing enclosing(current, id);
            op.redispatchBoxed(keys & kBelowHook, stack);
        } catch (const std::exception& error) {
            recordFailure(id, std::current_exception());
            const bool badArgument = dynamic_cast<const c10::ValueError*>(&error) ||
                                     dynamic_cast<const c10::TypeError*>(&error);
            if (badArgument || neverReachedPeers(call, onGloo)) pytracer_reject(id, &call);
            pytracer_mark(id, Mark::Returned, 0);
            throw;
        }
        pytracer_mark(id, Mark::Returned, 0);
        if (onGloo) watch(id, call, *stack);
    }

  private:
    uint64_t begin(c10::DispatchKeySet keys, const torch::jit::Stack& stack, Call& call,
                   bool& onGloo) const noexcept {
        if (keys.has_backend(c10::BackendComponent::MetaBit)) return 0;  // fake and meta tensors
        try {
            const c10::IValue* arguments =
                stack.data() + stack.size() - d_signature.argumentCount();
            auto& group =
                Signature::held<c10d::ProcessGroup>(arguments[d_signature.groupArgument()]);
            const bool onCpu = keys.highestBackendKey() == c10::BackendComponent::CPUBit;
            const KnownGroup known =
                g_groups->find(group, onCpu ? c10::DeviceType::CPU : c10::DeviceType::CUDA);
            onGloo = known.onGloo;
            call.group = known.id;
            if (onGloo) call.flags |= kWatched;
            if (torch::autograd::get_current_graph_task_id() != -1) call.flags |= kInBackward;
            std::vector<int64_t> splits;
            d_signature.read(arguments, group.getSize(), call, splits);
            if (!onCpu && !onGloo) call.tag = 0;  // NCCL and HCCL match messages by order alone
            const uint64_t id = pytracer_begin(&call);
            call.splits = nullptr;
            return id;
        } catch (const std::exception&) {
            return beginUndescribed(call);
        }
    }

    // The call still holds a position, or every later one would look shifted.
    static uint64_t beginUndescribed(Call& call) {
        call.dtype = Dtype::Unknown;
        call.countIn = call.countOut = kUnknownCount;
        call.splitCount = 0;
        return pytracer_begin(&call);
    }

    void watch(uint64_t id, const Call& call, torch::jit::Stack& stack) const noexcept {
        if (!d_returnsWork) return pytracer_mark(id, Mark::Done, 0);
        try {
            auto& slot = const_cast<c10::IValue&>(stack.back().toObjectRef().getSlot(0));
            if (!slot.isCapsule() || !workIn(slot)) return pytracer_mark(id, Mark::Done, 0);
            WatchedWork* watched = WatchedWork::replace(slot, id, call);
            // A blocking call is waited on at once, which shows its end at a third of the cost.
            if ((call.flags & kAsync) && hasFuture(call.op)) watched->getFuture();
        } catch (const std::exception&) {
            // No future: the wait will show the end.
        }
    }

    Signature d_signature;
    bool d_returnsWork;
};

void bindGroup(const c10::intrusive_ptr<c10d::ProcessGroup>& group, int64_t onCpu,
               int64_t onDevice) {
    g_groups->bind(*group, static_cast<int32_t>(onCpu), static_cast<int32_t>(onDevice));
}

void bindGroupAt(int64_t address, int64_t onCpu, int64_t onDevice) {
    g_groups->bind(*reinterpret_cast<c10d::ProcessGroup*>(address), static_cast<int32_t>(onCpu),
                   static_cast<int32_t>(onDevice));
}

void install() {
    g_groups = new Groups;
    // Another thread may hold the lock at a fork, and the child's ids start afresh.
    pthread_atfork(nullptr, nullptr, [] { g_groups = new Groups; });
    auto* own = new torch::Library(torch::Library::DEF, "pytracer", {}, __FILE__, __LINE__);
    own->def("bind_group", &bindGroup);
    own->def("bind_group_at", &bindGroupAt);
    auto* hooks = new torch::Library(torch::Library::IMPL, "c10d", c10::DispatchKey::BackendSelect,
                                     __FILE__, __LINE__);
    auto& dispatcher = c10::Dispatcher::singleton();
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
        const auto op = dispatcher.findSchema(name);
        if (name.name.rfind("c10d::", 0) != 0 || !op) continue;
        auto kernel = std::make_unique<Kernel>(op->schema());
        if (!kernel->takesGroup()) continue;
        const std::string overload = name.overload_name.empty() ? "" : "." + name.overload_name;
        hooks->impl((name.name + overload).c_str(),
                    torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
    }
}

}  // namespace
}  // namespace pytracer

// Null, or why it failed.
PYTRACER_API const char* pytracer_install_hook() {
    try {
        pytracer::install();
        return nullptr;
    } catch (const std::exception& error) {
        return (new std::string(error.what()))->c_str();
    }
}

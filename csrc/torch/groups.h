// Maps each backend of a ProcessGroup to its id in the trace. A name is no identity: "0" comes back
// after destroy_process_group.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "recorder/recorder.h"
#include "recorder/text.h"

namespace pytracer {

struct alignas(8) KnownGroup {
    int32_t id = kNoGroup;
    // Which backend serves the device of the last call; looking it up each time is slow.
    c10::DeviceType device = c10::DeviceType::Meta;
    bool onGloo = false;
};

class Groups {
  public:
    // The ids are equal unless another backend serves the CPU.
    void bind(c10d::ProcessGroup& group, int32_t onCpu, int32_t onDevice) {
        std::lock_guard<std::mutex> lock(d_mutex);
        Entry& entry = entryOf(group);
        entry.onCpu = onCpu;
        entry.onDevice = onDevice;
        entry.known.store({});
    }

    KnownGroup find(c10d::ProcessGroup& group, c10::DeviceType device) {
        const Entry* entry = recent(group).load(std::memory_order_acquire);
        if (entry && entry->weak._unsafe_get_target() == &group) {
            const KnownGroup known = entry->known.load(std::memory_order_acquire);
            if (known.device == device) return known;
        }
        return learn(group, device);
    }

  private:
    // Never removed, so one can be read without the lock.
    struct Entry {
        explicit Entry(c10d::ProcessGroup& group)
            : weak(c10::intrusive_ptr<c10d::ProcessGroup>::unsafe_reclaim_from_nonowning(&group)) {}

        // Keeps the address from being reused, but not the group alive.
        const c10::weak_intrusive_ptr<c10d::ProcessGroup> weak;
        std::atomic<KnownGroup> known{KnownGroup{}};
        int32_t onCpu = kNoGroup, onDevice = kNoGroup;  // under the lock
    };

    [[gnu::noinline]] KnownGroup learn(c10d::ProcessGroup& group, c10::DeviceType device) {
        std::lock_guard<std::mutex> lock(d_mutex);
        Entry& entry = entryOf(group);
        if (entry.onCpu == kNoGroup) entry.onCpu = entry.onDevice = describeUnannounced(group);
        const int32_t id = device == c10::DeviceType::CPU ? entry.onCpu : entry.onDevice;
        const KnownGroup known{id, device, backendName(group, device) == "gloo"};
        entry.known.store(known);
        recent(group).store(&entry);
        return known;
    }

    Entry& entryOf(c10d::ProcessGroup& group) {
        return d_entries.try_emplace(&group, group).first->second;
    }

    std::atomic<const Entry*>& recent(const c10d::ProcessGroup& group) {
        return d_recent[reinterpret_cast<uintptr_t>(&group) % std::size(d_recent)];
    }

    static std::string backendName(c10d::ProcessGroup& group, c10::DeviceType device) {
        try {
            return group.getBackend(device)->getBackendName();
        } catch (const std::exception&) {
            return "";
        }
    }

    // A group made without torch.distributed's Python functions. Nothing ties it to its peers'.
    static int32_t describeUnannounced(c10d::ProcessGroup& group) {
        const int32_t id = pytracer_new_group();
        StackText<256> json;
        json.add("{\"id\":").number(id).add(",\"key\":\"unannounced:").number(pytracer_now_ns());
        json.add("\",\"name\":\"unnamed\",\"aligned\":false,\"size\":").number(group.getSize());
        pytracer_event("group", json.add(",\"index\":").number(group.getRank()).put('}').str());
        return id;
    }

    std::mutex d_mutex;
    std::map<const c10d::ProcessGroup*, Entry> d_entries;
    std::atomic<const Entry*> d_recent[61] = {};  // a prime, since addresses are aligned
};

}  // namespace pytracer

// Maps each ProcessGroup to its id in the trace. A name is no identity: "0" comes back after
// destroy_process_group.
#pragma once

#include <map>
#include <mutex>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "recorder/recorder.h"
#include "recorder/text.h"

namespace pytracer {

struct KnownGroup {
    int32_t id = kNoGroup;
    // Which backend serves the device of the last call; looking it up each time is slow.
    c10::DeviceType device = c10::DeviceType::Meta;
    bool onGloo = false;
};

class Groups {
  public:
    void bind(c10d::ProcessGroup& group, int32_t id) {
        std::lock_guard<std::mutex> lock(d_mutex);
        add(group).id = id;
    }

    KnownGroup find(c10d::ProcessGroup& group, c10::DeviceType device) {
        std::lock_guard<std::mutex> lock(d_mutex);
        auto found = d_entries.find(&group);
        KnownGroup& known = found == d_entries.end() ? add(group) : found->second.known;
        if (known.id == kNoGroup) known.id = describeUnannounced(group);
        if (known.device != device) {
            known.device = device;
            known.onGloo = backendName(group, device) == "gloo";
        }
        return known;
    }

  private:
    struct Entry {
        // Keeps the address from being reused, but not the group alive.
        c10::weak_intrusive_ptr<c10d::ProcessGroup> weak;
        KnownGroup known;
    };

    KnownGroup& add(c10d::ProcessGroup& group) {
        c10::weak_intrusive_ptr<c10d::ProcessGroup> weak(
            c10::intrusive_ptr<c10d::ProcessGroup>::unsafe_reclaim_from_nonowning(&group));
        return d_entries.try_emplace(&group, Entry{std::move(weak), {}}).first->second.known;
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
};

}  // namespace pytracer

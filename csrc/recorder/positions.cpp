#include "recorder/positions.h"

#include "recorder/key_table.h"
#include "recorder/text.h"

namespace pytracer {
namespace {

constexpr size_t kGroupCounters = 1 << 16;
constexpr size_t kChannels = 1 << 15;

int32_t g_groupsMade;
uint32_t g_collectives[kGroupCounters];
KeyTable<kChannels> g_channels;
uint32_t g_messages[kChannels];
uint32_t g_steps;

}  // namespace

uint32_t* positionCounter(Op op, int32_t group, int32_t peer, int32_t tag) {
    if (op == Op::Step) return &g_steps;
    if (group < 0 || op > Op::Recv) return nullptr;
    if (op != Op::Send && op != Op::Recv) return &g_collectives[group % kGroupCounters];
    if (peer == kNoPeer) return nullptr;
    const uint64_t channel = mix(mix(mix(mix(1, group), peer), tag), static_cast<uint8_t>(op));
    const int32_t index = g_channels.find(channel).index;
    return index < 0 ? nullptr : &g_messages[index];
}

void resetPositions() {
    memset(g_collectives, 0, sizeof g_collectives);
    memset(g_messages, 0, sizeof g_messages);
    g_channels.clear();
    g_steps = 0;
}

}  // namespace pytracer

int32_t pytracer_new_group() {
    using namespace pytracer;
    const int32_t group = __atomic_fetch_add(&g_groupsMade, 1, __ATOMIC_RELAXED);
    __atomic_store_n(&g_collectives[group % kGroupCounters], 0, __ATOMIC_RELAXED);
    return group;
}

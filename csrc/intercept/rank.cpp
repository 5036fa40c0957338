#include "intercept/rank.h"

#include <cstdlib>

#include "intercept/lock.h"
#include "recorder/recorder.h"
#include "recorder/settings.h"

namespace pytracer {
namespace {

// Inner launchers first: torchrun inside srun inherits Slurm's variables.
constexpr const char* kLauncherVariables[][2] = {
    {"RANK", "WORLD_SIZE"},   {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"}, {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    {"RANK_ID", "RANK_SIZE"}, {"SLURM_PROCID", "SLURM_NTASKS"}};

struct Identity {
    int32_t rank = -1;
    int32_t worldSize = 0;
    uint64_t key = 0;  // of the communicator that it comes from
};

struct State {
    bool namedByTorch = false;
    bool severalDevices = false;
    Identity largest;
    Identity announced;
};

pthread_mutex_t g_mutex = PTHREAD_MUTEX_INITIALIZER;
State g_state;

void forget() {
    g_mutex = PTHREAD_MUTEX_INITIALIZER;
    g_state = {};
}

int32_t numberIn(const char* variable) {
    const char* digit = environmentValue(variable);
    int32_t number = digit ? 0 : -1;
    for (; digit && *digit; ++digit) {
        if (*digit < '0' || *digit > '9' || number > 1 << 24) return -1;
        number = number * 10 + (*digit - '0');
    }
    return number;
}

Identity currentIdentity() {
    const Identity& largest = g_state.largest;
    const int32_t needed = g_state.severalDevices ? 2 : largest.worldSize;
    for (const auto& names : kLauncherVariables) {
        const int32_t rank = numberIn(names[0]), size = numberIn(names[1]);
        if (rank >= 0 && rank < size && size >= needed) return {rank, size, 0};
    }
    if (largest.rank < 0) return {0, 0, 0};
    return {largest.rank, g_state.severalDevices ? 0 : largest.worldSize, largest.key};
}

void announce() {
    const Identity now = currentIdentity();
    const Identity& before = g_state.announced;
    if (g_state.namedByTorch || (now.rank == before.rank && now.worldSize == before.worldSize)) {
        return;
    }
    g_state.announced = now;
    StackText<256> json;
    json.add("{\"rank\":").number(now.rank).add(",\"world_size\":").number(now.worldSize);
    const char* port = environmentValue("MASTER_PORT");
    if (now.key) {
        json.add(",\"store\":\"").hex(now.key).put('"');
    } else if (port) {
        json.add(",\"store\":").quoted(port, 16);
    }
    pytracer_event("rank", json.put('}').str());
}

}  // namespace

void claimRank(uint64_t communicatorKey, int32_t index, int32_t size) {
    forgetAtFork<forget>();
    Lock lock(g_mutex);
    Identity& largest = g_state.largest;
    if (index >= 0 && (largest.rank < 0 || size > largest.worldSize)) {
        largest = {index, size, communicatorKey};
    }
    announce();
}

void noteSeveralDevices() {
    Lock lock(g_mutex);
    g_state.severalDevices = true;
}

}  // namespace pytracer

// The Python layer has written a rank event, which the shims must not override.
PYTRACER_API void pytracer_rank_is_named() {
    using namespace pytracer;
    forgetAtFork<forget>();
    Lock lock(g_mutex);
    g_state.namedByTorch = true;
}

// Communicators whose members really meet, in a mapped file under STAND_IN_DIR. A transfer ends
// only when its peers have posted the same one, so a mismatch hangs the stream.
//
// STAND_IN_CUT=N: collective N reaches every member and never ends, as on a dead link.
// STAND_IN_CONNECT_TIMEOUT=SECONDS: set-up gives up.
// STAND_IN_INSTANT=1: transfers are dropped, which leaves only the cost of the call.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <string>
#include <vector>

#include "device.h"

namespace stand_in {

constexpr int kMostRanks = 16;
constexpr int kDepth = 64;
constexpr size_t kSummedFloats = 16;

inline int setting(const char* name) {
    return getenv(name) ? atoi(getenv(name)) : 0;
}

inline uint64_t signatureOf(std::initializer_list<uint64_t> fields) {
    uint64_t hash = 1;
    for (uint64_t field : fields) hash = (hash ^ field) * 0x9e3779b97f4a7c15 + 1;
    return hash;
}

struct Post {
    uint64_t signature;
    float values[kSummedFloats];
};

struct Channel {
    std::atomic<uint64_t> posted;
    Post posts[kDepth];
};

struct Shared {
    std::atomic<int> size, joined;
    std::atomic<pid_t> processes[kMostRanks];
    Channel collectives[kMostRanks];
    Channel sends[kMostRanks][kMostRanks];
    Channel receives[kMostRanks][kMostRanks];
};

struct Comm {
    Comm(const std::string& id, int members, int own) : name(id), size(members), rank(own) {
        const std::string path = std::string(getenv("STAND_IN_DIR")) + "/" + name;
        const int fd = open(path.c_str(), O_RDWR | O_CREAT, 0600);
        if (fd < 0 || ftruncate(fd, sizeof(Shared)) != 0) violation("STAND_IN_DIR is unusable");
        shared = static_cast<Shared*>(
            mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
        close(fd);
        shared->processes[rank] = getpid();
        int agreed = 0;
        if (shared->size.compare_exchange_strong(agreed, size) || agreed == size) ++shared->joined;
    }

    bool hasLostMember() const {
        return std::any_of(shared->processes, shared->processes + size, [](pid_t process) {
            return process && access(("/proc/" + std::to_string(process) + "/exe").c_str(), F_OK);
        });
    }

    template <typename Condition>
    bool await(Condition condition) const {
        for (useconds_t pause = 50; !condition(); pause = std::min(2 * pause, 20000u)) {
            if (aborted) return false;
            usleep(pause);
        }
        return true;
    }

    bool awaitMembers() const {
        const uint64_t limit = setting("STAND_IN_CONNECT_TIMEOUT") * 1000000000ull;
        const uint64_t began = deviceClockNs();
        const auto complete = [&] { return shared->joined >= size; };
        await([&] { return complete() || (limit && deviceClockNs() - began > limit); });
        return complete();
    }

    std::string name;
    int size, rank;
    Shared* shared;
    std::atomic<bool> aborted{false};
    std::atomic<int> state{0};
    int children = 0;
};

struct Transfer {
    enum Kind { Collective, Send, Receive };

    Comm* comm;
    void* stream;
    uint64_t signature;
    Kind kind = Collective;
    int peer = 0;
    const float* in = nullptr;  // the start of a float sum is really computed
    float* out = nullptr;
    size_t floats = 0;
    uint64_t position = 0;

    void post() {
        Shared& shared = *comm->shared;
        Channel& own = kind == Collective ? shared.collectives[comm->rank]
                       : kind == Send     ? shared.sends[comm->rank][peer]
                                          : shared.receives[peer][comm->rank];
        position = own.posted;
        own.posts[position % kDepth].signature = signature;
        std::copy_n(in, std::min(floats, kSummedFloats), own.posts[position % kDepth].values);
        ++own.posted;
    }

    bool meet(Channel& other) const {
        const bool cut = kind == Collective && setting("STAND_IN_CUT") == int(position + 1);
        return comm->await([&] {
            return other.posted > position && !cut &&
                   other.posts[position % kDepth].signature == signature;
        });
    }

    void finish() const {
        Shared& shared = *comm->shared;
        if (kind == Send) meet(shared.receives[comm->rank][peer]);
        if (kind == Receive) meet(shared.sends[peer][comm->rank]);
        if (kind != Collective) return;
        float sums[kSummedFloats] = {};
        for (int member = 0; member < comm->size; ++member) {
            if (!meet(shared.collectives[member])) return;
            const Post& post = shared.collectives[member].posts[position % kDepth];
            for (size_t i = 0; i < kSummedFloats; ++i) sums[i] += post.values[i];
        }
        std::copy_n(sums, std::min(floats, kSummedFloats), out);
    }
};

// The transfers of one stream run as one kernel.
inline void launch(std::vector<Transfer> transfers) {
    while (!transfers.empty()) {
        void* stream = transfers[0].stream;
        const auto others = std::stable_partition(transfers.begin(), transfers.end(),
                                                  [&](auto& own) { return own.stream == stream; });
        enqueue(stream, [kernel = std::vector<Transfer>(transfers.begin(), others)]() mutable {
            for (Transfer& transfer : kernel) transfer.post();
            for (Transfer& transfer : kernel) transfer.finish();
        });
        transfers.erase(transfers.begin(), others);
    }
}

inline bool isInstant() {
    static const bool instant = setting("STAND_IN_INSTANT");
    return instant;
}

}  // namespace stand_in

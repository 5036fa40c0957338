// A process's ring and journal. They are created at its first record, and again after a fork.
#pragma once

#include <climits>
#include <ctime>

#include "recorder/ring_writer.h"

namespace pytracer {

struct alignas(64) Session {
    bool isOpen;  // in the ring's cache line, which is cold again at every call
    RingWriter ring;
    size_t ringBytes;
    char spool[256];
    char journal[320];
    int pid;
};

extern Session g_session;

inline Session* currentSession() {
    return __atomic_load_n(&g_session.isOpen, __ATOMIC_ACQUIRE) ? &g_session : nullptr;
}

Session* openSession();

// Null when tracing is off or could not start.
inline Session* session() {
    Session* current = currentSession();
    return current ? current : openSession();
}

// In one place, since each thread-local variable of a library costs a call to find.
struct ThreadState {
    uint64_t enclosingCall;
    int32_t label;
    int32_t id;  // 0 until it is asked for
};

extern __thread ThreadState t_state;

int32_t learnThreadId();

inline int32_t threadId(const ThreadState& state = t_state) {
    return state.id ? state.id : learnThreadId();
}

inline int64_t nowNs() {
    timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000ll + now.tv_nsec;
}

}  // namespace pytracer

// A process's ring and journal. They are created at its first record, and again after a fork.
#pragma once

#include <climits>

#include "recorder/ring_writer.h"

namespace pytracer {

struct Session {
    RingWriter ring;
    size_t ringBytes;
    char spool[256];
    char journal[320];
    int pid;
};

extern Session* g_session;

inline Session* currentSession() {
    return __atomic_load_n(&g_session, __ATOMIC_ACQUIRE);
}

Session* openSession();

// Null when tracing is off or could not start.
inline Session* session() {
    Session* current = currentSession();
    return current ? current : openSession();
}

int32_t threadId();

}  // namespace pytracer

// Keeps a collector attached to this process's spool. Whoever holds the spool's lock is it.
#pragma once

#include "recorder/session.h"

namespace pytracer {

// Starts a collector unless one holds the lock.
void findCollector(Session& session);

extern int64_t g_nextCollectorCheckNs;
void checkCollectorNow(Session& session, int64_t now);

// Replaces a dead collector and prints its warning. Does real work once a second.
inline void checkCollector(Session& session, int64_t now) {
    if (now >= __atomic_load_n(&g_nextCollectorCheckNs, __ATOMIC_RELAXED)) {
        checkCollectorNow(session, now);
    }
}

// Waits up to a second for everything to reach the trace: schedulers kill the collector with
// the job.
void awaitCollector(Session& session);

}  // namespace pytracer

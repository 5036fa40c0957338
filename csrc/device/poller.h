// The one thread that asks drivers about marks. A sick driver may never answer, so the poller holds
// no lock, and says in the ring's header how recent its last answers are.
#pragma once

#include "device/span.h"

namespace pytracer {

bool startPoller(bool timed);
bool hasPoller();

// False while too many spans are unread. The call then goes without marks.
bool pollerHasRoom();

// The span, with at least one mark queued, is the poller's from now on.
void handOver(Span* span);

// Has the marks read now. It waits a moment for the poller, and not at all for one that is stuck.
void pollNow();

}  // namespace pytracer

"""As of when a rank's device marks are known, and whether that is recent enough to go by."""

from __future__ import annotations

from pytracer.analysis.model.state import SECOND, RankState
from pytracer.trace.events import Alive
from pytracer.trace.snapshot import Snapshot
from pytracer.trace.vocabulary import Flag

_FRESH_NS = 2 * SECOND
_SILENCE_PER_STANDSTILL = 0.25


def is_fresh(state: RankState, as_of_ns: int, moved_ns: int) -> bool:
    """A driver may stop answering, and the poller is stopped or killed with its process."""
    stood_ns, silent_ns = as_of_ns - moved_ns, state.until_ns - as_of_ns
    if state.process.ending is not None and stood_ns < SECOND:
        return False
    return silent_ns <= max(_FRESH_NS, stood_ns * _SILENCE_PER_STANDSTILL)


def last_poll_ns(state: RankState, moved_ns: int) -> int:
    if (alive := state.process.latest(Alive)) and alive.polled_ns is not None:
        return alive.polled_ns
    if state.flags_seen & Flag.DEVICE_MARKED.value:
        return 0
    # Stored traces of timed calls do not say. Their poller stopped only with the process.
    snapshot = state.process.latest(Snapshot)
    stopped = snapshot and snapshot.state == "stopped" and snapshot.time_ns > moved_ns
    return moved_ns if stopped else state.until_ns

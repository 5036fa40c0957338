"""How far torch's watchdog has seen each NCCL group come, for when the shim cannot mark calls."""

from __future__ import annotations

import _thread
import json
import os
import time
from functools import cache
from typing import Any

from pytracer.capture import native
from pytracer.capture.harmless import harmless

_LOOK_EVERY_SECONDS = 1


def follow(torch: Any, group: Any, id_: int) -> None:
    dump = getattr(torch._C._distributed_c10d, "_dump_nccl_trace_json", None)
    if not (dump and native.library().pytracer_lacks_marks()):
        return
    # torch keys its status by a number of this process's own.
    if (uid := getattr(group._get_backend(torch.device("cuda")), "uid", None)) is not None:
        _watched_ids(dump, os.getpid())[str(uid)] = id_


@cache
def _watched_ids(dump: Any, pid: int) -> dict[str, int]:
    ids: dict[str, int] = {}
    _thread.start_new_thread(_watch, (dump, ids))  # not among the threads that a job may join
    return ids


@harmless
def _watch(dump: Any, ids: dict[str, int]) -> None:
    """Ends at the first communicator that gets marks, which is most jobs' first."""
    recorder, earlier_call = native.library(), 0
    written: dict[str, tuple[int, int]] = {}
    while recorder.pytracer_lacks_marks():
        time.sleep(_LOOK_EVERY_SECONDS)
        # torch reads its table without the lock, and a group's first call adds to that table.
        last_call = recorder.pytracer_last_routine_call()
        if last_call and last_call == earlier_call and recorder.pytracer_lacks_marks():
            for uid, status in json.loads(dump(False, False)).get("pg_status", {}).items():
                counts = (
                    int(status["last_enqueued_collective"]),
                    max(0, int(status["last_completed_collective"])),
                )
                if uid in ids and written.get(uid) != counts:
                    written[uid] = counts
                    native.event("pg_status", group=ids[uid], queued=counts[0], finished=counts[1])
        earlier_call = last_call

"""What a traced Python does as it starts, before it is known to be anything. It imports little."""

from __future__ import annotations

import os

from pytracer.capture.import_watch import when_imported

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


def prepare() -> None:
    key = os.environ.get("PYTRACER_SPOOL", "")
    if spool := _spool_of_run(key):
        from pytracer.capture.stack_signals import allow_ptrace, answer_stack_requests

        answer_stack_requests(spool)
        allow_ptrace(key.removeprefix("run").partition("x")[0])
        when_imported("socket", lambda sockets: _watch_dials(sockets, spool))
    if any(name in os.environ for name in _RANK_VARIABLES):
        from pytracer.capture.introduction import introduce_if_launched

        introduce_if_launched()


def _watch_dials(sockets: object, spool: str) -> None:
    from pytracer.capture.polling import watch_dials

    watch_dials(sockets, spool)


def _spool_of_run(key: str) -> str:
    """As collector/spool.py names it."""
    try:
        namespace = os.readlink("/proc/self/ns/pid").strip("pid:[]")
        for base in ("/dev/shm", "/tmp") if key.isalnum() else ():
            spool = f"{base}/pytracer-{os.geteuid()}-{namespace}-{key}"
            if os.path.isdir(spool) and os.lstat(spool).st_uid == os.geteuid():
                return spool
    except OSError:
        pass
    return ""

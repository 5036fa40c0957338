"""pystack drops a frame whose function or file has a name beyond ASCII. py-spy reads those."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator
from typing import Any

_SECONDS = 5


class DroppedFrames(logging.Filter):
    """The only sign of one is in pystack's log: a code object that it began and did not finish."""

    count = 0

    def filter(self, record: logging.LogRecord) -> bool:
        text = str(record.msg)
        self.count += text.startswith("Copying code struct") - text.startswith("Code object n arg")
        return False


@contextlib.contextmanager
def counting_dropped_frames() -> Iterator[DroppedFrames]:
    logger, dropped = logging.getLogger("pystack._pystack"), DroppedFrames()
    logger.setLevel(logging.DEBUG)
    logger.addFilter(dropped)
    try:
        yield dropped
    finally:
        logger.removeFilter(dropped)
        logger.setLevel(logging.NOTSET)


def stacks_by_thread(pid: int) -> dict[int, list[list[Any]]]:
    """Outermost frame first. Empty if py-spy cannot tell."""
    places = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    command = shutil.which("py-spy", path=places) or "py-spy", "dump", "--nonblocking", "--json"
    try:
        said = subprocess.check_output([*command, "--pid", str(pid)], timeout=_SECONDS)
        return {
            thread["os_thread_id"]: [
                [frame["filename"], frame["line"], frame["name"]] for frame in thread["frames"]
            ][::-1]
            for thread in json.loads(said)
        }
    except (OSError, ValueError, subprocess.SubprocessError):
        return {}

"""The processes that descend from given ones."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterable

import psutil


def living(pids: Iterable[int]) -> list[psutil.Process]:
    """Each remembers when its process started, so a signal cannot reach a reused pid."""
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            found += [psutil.Process(pid)] if pid > 0 else []
    return found


def with_descendants(roots: Iterable[psutil.Process]) -> list[psutil.Process]:
    """The roots, then their children, and so on. Never this process, nor what it has started."""
    children: dict[int, list[psutil.Process]] = defaultdict(list)
    for process in living(psutil.pids()):
        with contextlib.suppress(psutil.Error):
            children[process.ppid()].append(process)
    # After the scan: a root that still runs had its pid throughout.
    found = [root for root in dict.fromkeys(roots) if root.is_running()]
    seen = {os.getpid(), *(root.pid for root in found)}
    found = [root for root in found if root.pid != os.getpid()]
    for parent in found:
        for child in children[parent.pid]:
            if child.pid not in seen and child.create_time() >= parent.create_time():
                seen.add(child.pid)
                found.append(child)
    return found


def belonging_to(
    owners: Collection[int], members: Iterable[psutil.Process], heads: Collection[int]
) -> set[int]:
    """The owners and their descendants, less the families of other `heads` among those."""
    children: dict[int, list[int]] = defaultdict(list)
    for process in members:
        with contextlib.suppress(psutil.Error):
            children[process.ppid()].append(process.pid)
    found = list(owners)
    for pid in found:
        found += [child for child in children.pop(pid, ()) if child not in heads]
    return set(found)


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False

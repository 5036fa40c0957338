"""Saves and clears what a run left in shared memory when it was killed with its collector."""

from __future__ import annotations

from pathlib import Path

from pytracer.collector.collector import Collector
from pytracer.collector.drainer import Drainer
from pytracer.collector.spool import Spool


def clear_leftovers() -> None:
    for spool in Spool.abandoned():
        drainer = Drainer([spool])
        drainer.poll(last_chance=True)
        for feed in list(drainer.feeds.values()):
            if not Path(feed.identity["directory"]).is_dir() and not feed.is_running():
                drainer.retire(feed)  # its owner has deleted the traces
        if not any(feed.is_running() for feed in drainer.feeds.values()):
            collector = Collector(drainer, [], say=lambda text: None)
            collector.flush(everything=True)
            collector.close()
        spool.remove_strays()
        spool.remove_if_empty()
        spool.release()

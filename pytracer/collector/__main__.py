"""The detached collector that a traced process starts when its spool has none.

Its arguments are the spool and the descriptor that holds its lock. It ends with the spool's last
process.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from pathlib import Path

from pytracer.collector.drainer import Drainer
from pytracer.collector.spool import Spool


def main(spool_path: str, lock: int) -> None:
    terminated = threading.Event()
    spool = Spool(Path(spool_path), lock)
    os.set_inheritable(lock, False)
    drainer = Drainer([spool])
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: terminated.set())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    drainer.start()

    # These take long enough for a busy job to fill its ring, so draining starts first.
    from pytracer.collector.collector import Collector
    from pytracer.collector.leftovers import clear_leftovers
    from pytracer.collector.live.observers import detached_observers

    collector = Collector(drainer, detached_observers())
    while drainer.feeds or not spool.remove_if_empty():
        collector.tick()
        if terminated.is_set():
            # SIGKILL may follow, so save now; but the job may take a while to end, so stay.
            terminated.clear()
            drainer.poll()
            collector.flush(everything=True)
        if not drainer.feeds and not spool.rings():
            spool.remove_strays()
    collector.close()
    clear_leftovers()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))

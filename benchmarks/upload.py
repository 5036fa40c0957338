"""Two nodes that meet in an S3 server: the time to a verdict, and the requests that they make."""

import tempfile
import time
from pathlib import Path

from support.contest import build_hook
from support.figures import show
from support.hangs import forked, running
from support.object_store import ENVIRONMENT, URL, object_store
from support.processes import wait_until

REPEATS = 3


def measure(store, scratch, url, counted_seconds):
    def start(host, ranks):
        env = {**ENVIRONMENT, "SCRATCH": scratch, "WORLD_SIZE": 3}
        command = forked(ranks, "stalls/silent_mismatch.py", 2)
        return running(command, scratch / host, "--upload", url, env=env, prefix=store.on(host))

    scratch.mkdir()
    with start("node0", "0,1") as first, start("node1", "2") as second:
        wait_until(lambda: "MISMATCH: rank 2" in first.output + second.output)
        delay = time.time() - (scratch / "planted").stat().st_mtime
        if counted_seconds:
            time.sleep(20)
            before = store.requests()
            time.sleep(counted_seconds)
            rate = (store.requests() - before) / 2 * 60 / counted_seconds
            show("requests per node and minute, at the server", rate, "")
    return delay


build_hook()
with tempfile.TemporaryDirectory() as top, object_store(Path(top, "store")) as server:
    delays = [
        measure(server, Path(top, str(n)), f"{URL}/{n}", 60 * (n == 0)) for n in range(REPEATS)
    ]
show(f"mismatch to verdict, the slowest of {REPEATS}", max(delays), "s", at_most=15)

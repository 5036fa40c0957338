"""The whole `pytracer analyze` command on large jobs, beside torchfrtrace. Needs 13 GB of disk."""

import contextlib
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import psutil

from support.figures import measure, show
from support.large_analysis import CULPRIT, analyze
from support.large_job import write_large_dumps, write_large_job

PEER = [sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace"]
PEER_TURN_SECONDS = 5


def on_traces(ranks, length, repeats, ring=False, **options):
    with tempfile.TemporaryDirectory() as directory:
        culprit = None if ring else CULPRIT
        write_large_job(Path(directory), ranks, length, culprit, ring=ring, **options)
        return analyze(directory, repeats, ("deadlock", []) if ring else ("mismatch", [CULPRIT]))


def in_turns(dumps, traces):
    """The peer is stopped for each of our turns, so that both meet the same load on the host."""
    ours, stopped_seconds = [], 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(measure, [*PEER, dumps, "--prefix", "dump_"])
        while wait([running], PEER_TURN_SECONDS).not_done:
            began = time.perf_counter()
            with children_stopped():
                ours.append(analyze(traces, repeats=5))
            stopped_seconds += time.perf_counter() - began
    peer = running.result()
    assert peer.code == 0 and f"rank {CULPRIT}" in peer.output, peer.output[-2000:]
    return replace(peer, seconds=peer.seconds - stopped_seconds), ours


@contextlib.contextmanager
def children_stopped():
    with contextlib.ExitStack() as stack:
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.suspend()
                stack.callback(child.resume)
        yield


def beside_the_peer():
    print("1,024 ranks x 2,000 collectives, 30-frame stacks, a mismatch in the last")
    with tempfile.TemporaryDirectory() as dumps, tempfile.TemporaryDirectory() as traces:
        write_large_dumps(Path(dumps), 1024, 2000, CULPRIT)
        write_large_job(Path(traces), 1024, 2000, CULPRIT)
        from_dumps = analyze(dumps, repeats=1)
        peer, runs = in_turns(dumps, traces)
    runs.sort(key=lambda usage: usage.seconds)
    ours = runs[len(runs) // 2]
    spread = f"{runs[0].seconds:.2f} to {runs[-1].seconds:.2f} s in {len(runs)} turns"
    show("torchfrtrace, time", peer.seconds, "s")
    show("torchfrtrace, memory", peer.megabytes, "MB")
    show("pytracer on the same dumps, time", from_dumps.seconds, "s")
    show("pytracer on the same dumps, memory", from_dumps.megabytes, "MB")
    show("pytracer on traces, time", ours.seconds, "s", note=spread)
    show("pytracer on traces, memory", ours.megabytes, "MB", at_most=500)
    show("speed-up over torchfrtrace", peer.seconds / ours.seconds, "x", at_least=250)


def main():
    beside_the_peer()

    print("16,384 ranks x 2,000 collectives, three groups a rank")
    wide = on_traces(16_384, 2000, repeats=3, several_groups=True)
    show("time", wide.seconds, "s", at_most=8, note=f"{wide.cpu_seconds:.1f} s of CPU")
    show("memory", wide.megabytes, "MB", at_most=2000)

    for ranks in (1024, 4096):
        print(f"{ranks:,} ranks x 2,000 collectives, with all else that a rank on a GPU records")
        lifelike = on_traces(ranks, 2000, repeats=3, several_groups=True, on_gpus=True)
        show("time", lifelike.seconds, "s")
        show("memory", lifelike.megabytes, "MB")

    for fault, ring in (("a mismatch", False), ("a ring of receives", True)):
        print(f"100,000 ranks x 200 collectives, three groups a rank, {fault}")
        widest = on_traces(100_000, 200, repeats=1, several_groups=True, batches=2, ring=ring)
        show("time", widest.seconds, "s", at_most=60)
        show("memory", widest.megabytes, "MB", at_most=4000)


if __name__ == "__main__":
    main()

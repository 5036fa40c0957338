"""`pytracer analyze` on large jobs, as a whole command, beside torchfrtrace. Needs 6 GB of disk."""

import json
import os
import sys
import tempfile
from pathlib import Path

from support.figures import measure, show
from support.large_job import write_large_dumps, write_large_job
from support.processes import PYTRACER

CULPRIT = 700
PEER = [sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace"]


def analyze(directory, repeats):
    runs = [measure([*PYTRACER, "analyze", "--json", directory]) for _ in range(repeats)]
    verdict = json.loads(runs[0].output)["verdict"]
    assert (verdict["kind"], verdict["culprits"]) == ("mismatch", [CULPRIT]), verdict
    return sorted(runs, key=lambda usage: usage.seconds)[repeats // 2]


def on_traces(ranks, length, repeats, **options):
    with tempfile.TemporaryDirectory() as directory:
        write_large_job(Path(directory), ranks, length, CULPRIT, **options)
        os.sync()  # or the disk is still busy with writing them
        return analyze(directory, repeats)


def on_dumps(ranks, length):
    with tempfile.TemporaryDirectory() as directory:
        write_large_dumps(Path(directory), ranks, length, CULPRIT)
        peer = measure([*PEER, directory, "--prefix", "dump_"])
        assert peer.code == 0 and f"rank {CULPRIT}" in peer.output, peer.output[-2000:]
        return peer, analyze(directory, repeats=1)


def main():
    print("1,024 ranks x 2,000 collectives, 30-frame stacks, a mismatch in the last")
    peer, from_dumps = on_dumps(1024, 2000)
    ours = on_traces(1024, 2000, repeats=5)
    show("torchfrtrace, time", peer.seconds, "s")
    show("torchfrtrace, memory", peer.megabytes, "MB")
    show("pytracer on the same dumps, time", from_dumps.seconds, "s")
    show("pytracer on the same dumps, memory", from_dumps.megabytes, "MB")
    show("pytracer on traces, time", ours.seconds, "s")
    show("pytracer on traces, memory", ours.megabytes, "MB", at_most=500)
    show("speed-up over torchfrtrace", peer.seconds / ours.seconds, "x", at_least=60)

    print("The same job, ten times as long")
    longer = on_traces(1024, 20_000, repeats=3, batches=200)
    show("time", longer.seconds, "s", at_most=10 * ours.seconds)
    show("memory", longer.megabytes, "MB", at_most=1.1 * ours.megabytes)

    print("16,384 ranks x 2,000 collectives, three groups a rank")
    wide = on_traces(16_384, 2000, repeats=1, several_groups=True)
    show("time", wide.seconds, "s", at_most=30, note=f"{wide.cpu_seconds:.1f} s of CPU")
    show("memory", wide.megabytes, "MB", at_most=2000)


if __name__ == "__main__":
    main()

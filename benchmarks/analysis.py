"""The whole `pytracer analyze` command on large jobs, beside torchfrtrace. Needs 13 GB of disk."""

import sys
import tempfile
from pathlib import Path

from support.figures import measure, show
from support.large_analysis import CULPRIT, analyze
from support.large_job import write_large_dumps, write_large_job

PEER = [sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace"]


def on_traces(ranks, length, repeats, ring=False, **options):
    with tempfile.TemporaryDirectory() as directory:
        culprit = None if ring else CULPRIT
        write_large_job(Path(directory), ranks, length, culprit, ring=ring, **options)
        return analyze(directory, repeats, ("deadlock", []) if ring else ("mismatch", [CULPRIT]))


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
    show("speed-up over torchfrtrace", peer.seconds / ours.seconds, "x", at_least=250)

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

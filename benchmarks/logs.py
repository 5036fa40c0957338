"""`pytracer analyze` on large logs, as a whole command. Needs 1 GB of disk."""

import json
import tempfile
from pathlib import Path

from support.figures import measure, show
from support.logs import timeout, traceback
from support.processes import PYTRACER

GIGABYTE = 1000**3
CULPRIT = 5


def training(step):
    bar = f"{step % 100:3}%|#####     | {step}/900000 [10:{step % 60:02}<9:00:00,  1.25it/s]\r"
    return f"{bar}[rank{step % 8}]: {{'loss': {1 / step:.4f}, 'lr': 1e-05, 'step': {step}}}\n"


def nccl_debug(step):
    return (
        f"node01:{800 + step % 8}:850 [{step % 8}] NCCL INFO AllReduce: opCount {step // 8:x} "
        "sendbuff 0x7f00 recvbuff 0x7f00 count 512 datatype 7 op 0 root 0 comm 0x55aa "
        "[nranks=8] stream (nil)\n"
    )


def errors(step):
    return f"[2025-03-01 08:00:00] sample {step} skipped: ValueError: image {step} is damaged\n"


def tracebacks(step):
    return traceback(8 + step % 512, f"RuntimeError: Connection closed by peer [192.0.2.1]:{step}")


def write_log(path, size, line, separator):
    """The cause is in the middle, and the timeouts that it leads to are at the end."""
    block = "".join(map(line, range(1, 10_001))).replace("\n", separator).encode()
    cause = traceback(CULPRIT, "KeyError: 'labels'")
    ending = "".join(timeout(rank) for rank in range(8) if rank != CULPRIT)
    with path.open("wb") as file:
        for text in (cause, ending):
            file.writelines([block] * (size // 2 // len(block)))
            file.write(text.replace("\n", separator).encode())


def analyze(size, line, separator="\n"):
    with tempfile.TemporaryDirectory() as directory:
        write_log(Path(directory, "job.log"), size, line, separator)
        usage = measure([*PYTRACER, "analyze", "--json", directory])
    verdict = json.loads(usage.output)["verdict"]
    assert (verdict["kind"], verdict["culprits"]) == ("rank_died", [CULPRIT]), verdict
    return usage


def report(usage):
    show("time", usage.seconds, "s", at_most=20, note=f"{usage.cpu_seconds:.1f} s of CPU")
    show("memory", usage.megabytes, "MB", at_most=300)


def main():
    for line in (training, nccl_debug, errors, tracebacks):
        print(f"1 GB of {line.__name__}")
        report(analyze(GIGABYTE, line))
    print("1 GB on one line")
    whole, quarter = (analyze(size, nccl_debug, " ") for size in (GIGABYTE, GIGABYTE // 4))
    report(whole)
    show(
        "CPU time over that of a quarter", whole.cpu_seconds / quarter.cpu_seconds, "x", at_most=4.4
    )


if __name__ == "__main__":
    main()

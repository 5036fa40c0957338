"""What the benchmarks share: measuring a command, and printing a figure beside its target."""

import os
import subprocess
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    megabytes: float  # peak resident size
    code: int
    output: str


def measure(command, **options):
    began = time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([str(word) for word in command], **pipes, **options) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    cpu = usage.ru_utime + usage.ru_stime
    seconds = time.perf_counter() - began
    return Usage(seconds, cpu, usage.ru_maxrss * 1024 / 1e6, process.returncode, output)


def show(name, figure, unit, at_most=None, at_least=None, note=""):
    if at_most is not None:
        note += f"  target: at most {at_most:.4g}, {'met' if figure <= at_most else 'MISSED'}"
    if at_least is not None:
        note += f"  target: at least {at_least:.4g}, {'met' if figure >= at_least else 'MISSED'}"
    print(f"  {name:46} {figure:9.2f} {unit:3} {note}".rstrip(), flush=True)

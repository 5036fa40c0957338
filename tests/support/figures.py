"""What the benchmarks share: measuring a command, and printing a figure beside its target."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    megabytes: float  # peak resident size
    code: int
    output: str


# A child's peak size starts at its parent's, so the parent must be small.
_MEASURER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
figures = time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
print(*figures, os.waitstatus_to_exitcode(status), file=open(sys.argv[1], "w"), flush=True)
"""


def measure(command, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with tempfile.NamedTemporaryFile("r") as file:
        words = [sys.executable, "-S", "-c", _MEASURER, file.name, *map(str, command)]
        output = subprocess.run(words, check=True, **pipes, **options).stdout
        *figures, code = file.read().split()
    return Usage(*map(float, figures), int(code), output)


def show(name, figure, unit, at_most=None, at_least=None, note=""):
    if at_most is not None:
        note += f"  target: at most {at_most:.4g}, {'met' if figure <= at_most else 'MISSED'}"
    if at_least is not None:
        note += f"  target: at least {at_least:.4g}, {'met' if figure >= at_least else 'MISSED'}"
    print(f"  {name:46} {figure:9.2f} {unit:3} {note}".rstrip(), flush=True)

"""One rank waits for a compiler that is at work."""

import subprocess

import torch.distributed as dist

from rank_setup import AT_FAULT, init

SOURCE = b"constexpr long f() { long n = 0; for (;;) for (int i = 0; i < 9; ++i) n ^= i; } "
LIMITS = "-fconstexpr-ops-limit=99999999999", "-fconstexpr-loop-limit=2147483647"

init()
if AT_FAULT:
    command = ["g++", "-fsyntax-only", *LIMITS, "-x", "c++", "-"]
    subprocess.run(command, input=SOURCE + b"constexpr long x = f();")  # here
dist.barrier()

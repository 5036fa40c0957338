"""Starts real processes with a time limit, on loopback, and leaves none behind."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil

JOBS = Path(__file__).parent.parent / "jobs"
PYTRACER = [sys.executable, "-m", "pytracer"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
PATIENCE = 180  # seconds; generous, since it only matters when a test is about to fail


def clean_environment(**settings):
    dropped = ("PYTRACER_", "LD_PRELOAD", "SLURM_")
    kept = {
        k: v for k, v in os.environ.items() if not k.startswith(dropped) or k == "PYTRACER_CACHE"
    }
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "OMP_NUM_THREADS": "1"}
    return {**kept, **loopback, **{name: str(value) for name, value in settings.items()}}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what="the condition", timeout=PATIENCE):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def descendants(process):
    """All that `started` gave rise to, also those that have since detached."""
    found = []
    for candidate in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if candidate.environ().get("TEST_PROCESS_TOKEN") == process.token:
                found.append(candidate)
    return found


def is_collector(process):
    with contextlib.suppress(psutil.Error):
        return bool({"pytracer.collector", "pytracer.collector.upload.link"} & {*process.cmdline()})
    return False


def analysts_of(parent):
    """Its children that give live verdicts."""
    found = []
    for child in psutil.Process(parent).children():
        with contextlib.suppress(psutil.Error):
            found += [child] * ("pytracer.collector.live.verdict" in child.cmdline())
    return found


@contextlib.contextmanager
def started(command, env=None, **options):
    """On exit, kills the job, and lets its detached collectors finish the traces."""
    token = uuid.uuid4().hex
    environment = clean_environment(**(env or {}), TEST_PROCESS_TOKEN=token)
    options.setdefault("stdin", subprocess.DEVNULL)
    command = [str(word) for word in command]
    with subprocess.Popen(command, env=environment, start_new_session=True, **options) as process:
        process.token = token
        try:
            yield process
        finally:
            _end_all(process)


def _end_all(process):
    deadline = time.monotonic() + 30
    process.kill()
    while left := descendants(process):
        for found in left:
            if not is_collector(found) or time.monotonic() > deadline:
                with contextlib.suppress(psutil.Error):
                    found.send_signal(signal.SIGKILL)
        time.sleep(0.05)


def run(command, env=None, timeout=PATIENCE, input=None, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
    with started(command, env, text=True, **pipes, **options) as process:
        stdout, stderr = process.communicate(input, timeout=timeout)
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

"""The checks of `pytracer doctor`. Each tries the real thing, on processes of its own."""

from __future__ import annotations

import ctypes.util
import glob
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from pytracer.capture.hook_cache import hook_path, trusted
from pytracer.collector.hook.build import HookBuild, HookBuildError
from pytracer.collector.hook.job_torch import torch_of
from pytracer.collector.spool import BASES
from pytracer.common.checks import Result
from pytracer.common.errors import PytracerError
from pytracer.common.installation import library_path
from pytracer.common.libraries import LIBRARIES
from pytracer.common.linkage import nccl_linkage
from pytracer.ingest.sources import load_attempts
from pytracer.probe.devices import read_devices
from pytracer.probe.stacks import read_python_stacks

_SMALLEST_SPACE, _AMPLE_SPACE = 17_000_000, 60_000_000  # a ring takes up to 1/32 of what is free
_SECONDS = 120
_RECORD = """
import glob, os, sys, time
from pytracer.capture import activation, native
if not activation.is_active():
    sys.exit("the library does not switch this Python on")
native.event("doctor")
for _ in range(600):
    if glob.glob(os.environ["PYTRACER_DIR"] + "/*.arrow"):
        break
    time.sleep(0.05)
"""
_LOAD_HOOK = "import ctypes, sys, torch; ctypes.CDLL(sys.argv[1]); print(torch.__version__)"
_LIBRARY_HOMES = ("/usr/local/Ascend/*/latest/lib64", "/usr/local/cuda/lib64")


def run_checks(python: str, say: Callable[[str], None]) -> Iterator[Result]:
    """`python` is the job's."""
    torch_dir = torch_of(python)
    yield _preload(python)
    yield _shared_memory()
    yield _hook(python, torch_dir, say)
    yield _ptrace(python)
    yield _libraries(torch_dir)
    yield from _devices()


def _traced(python: str, *arguments: str, **settings: str) -> subprocess.CompletedProcess[str]:
    kept = {k: v for k, v in os.environ.items() if k not in ("PYTRACER_SPOOL", "PYTRACER_RUN_ID")}
    return subprocess.run(
        [python, "-c", *arguments],
        env={**kept, "LD_PRELOAD": library_path(), "PYTRACER_PYTHON": sys.executable, **settings},
        cwd="/",
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_SECONDS,
    )


def _last_line(done: subprocess.CompletedProcess[str]) -> str:
    return done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"


def _preload(python: str) -> Result:
    if os.environ.get("PYTRACER_DISABLE", "") not in ("", "0"):
        return Result("preload", "FAILED", "PYTRACER_DISABLE is set", "Unset it.")
    fix = "Use Python 3.10 or later, and install pytracer with pip, on a path without spaces."
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            done = _traced(python, _RECORD, PYTRACER_DIR=directory)
            if done.returncode:
                return Result("preload", "FAILED", _last_line(done), fix)
            load_attempts([directory])
    except (OSError, subprocess.SubprocessError) as error:
        return Result("preload", "FAILED", str(error), fix)
    except PytracerError:
        return Result("preload", "FAILED", f"the collector saved nothing: {_last_line(done)}", fix)
    return Result("preload", "ok", f"{library_path()} records, and its collector saves")


def _shared_memory() -> Result:
    free = {
        base: shutil.disk_usage(base).free
        for base in BASES
        if os.path.isdir(base) and os.access(base, os.W_OK)
    }
    usable = next((base for base, space in free.items() if space >= _SMALLEST_SPACE), None)
    fix = f"Give {BASES[0]} more room; for Docker, --shm-size=1g."
    if usable is None:
        return Result("shared memory", "FAILED", f"no room in {' or '.join(BASES)}", fix)
    text = f"{usable} has {free[usable] / 1e6:,.0f} MB free"
    if usable != BASES[0]:
        return Result("shared memory", "note", f"{BASES[0]} is full or closed; {text}", fix)
    if free[usable] < _AMPLE_SPACE:
        return Result("shared memory", "note", f"{text}, so rings will be small", fix)
    return Result("shared memory", "ok", text)


def _hook(python: str, torch_dir: str | None, say: Callable[[str], None]) -> Result:
    if torch_dir is None:
        fix = "To build the hook for the job's torch: pytracer doctor --python PATH"
        return Result("torch hook", "note", f"{python} has no torch; analysing needs none", fix)
    slower = "The Python hook will record the same calls, more slowly."
    try:
        if not (path := hook_path(torch_dir)).exists():
            say("building the hook for this torch, which takes about half a minute")
            path = HookBuild(torch_dir).finish()
        done = _traced(python, _LOAD_HOOK, str(trusted(path)))
    except (HookBuildError, OSError, subprocess.SubprocessError) as error:
        return Result("torch hook", "note", f"cannot be built or used: {error}", slower)
    if done.returncode:
        return Result("torch hook", "note", f"does not load: {_last_line(done)}", slower)
    return Result("torch hook", "ok", f"built for torch {done.stdout.split()[-1]}: {path}")


def _ptrace(python: str) -> Result:
    """The reader is a sibling of its target, as it is for `pytracer snapshot`."""
    command = [python, "-c", "print(flush=True); input()"]
    try:
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
            assert target.stdout
            target.stdout.readline()
            stacks = read_python_stacks([target.pid], [target.pid], 2, 0.1)[target.pid]
            target.kill()
    except OSError as error:
        return Result("ptrace", "note", f"could not be tried: {error}")
    if stacks.samples:
        return Result("ptrace", "ok", "Python and native stacks can be read from outside")
    return Result(
        "ptrace",
        "note",
        f"stacks cannot be read from outside: {stacks.problem}",
        "Traced jobs still give Python stacks. For `pytracer snapshot` and native stacks, install "
        "pystack, and allow ptrace: --cap-add SYS_PTRACE, or sysctl kernel.yama.ptrace_scope=0.",
    )


def _libraries(torch_dir: str | None) -> Result:
    if torch_dir and nccl_linkage(torch_dir) == "static":
        return Result(
            "libraries",
            "note",
            "this torch has NCCL linked in statically: its collectives are traced, but device "
            "times and the set-up of communicators are missing",
            "Use a torch that loads libnccl.so.2, as the wheels from PyPI do.",
        )
    places = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *_LIBRARY_HOMES]
    if torch_dir:
        places[:0] = [f"{torch_dir}/lib", f"{Path(torch_dir).parent}/nvidia/*/lib"]
    found = []
    for name in (*LIBRARIES, "cuda", "ascendcl"):
        paths = (path for place in places if place for path in glob.glob(f"{place}/lib{name}.so*"))
        if path := next(paths, None) or ctypes.util.find_library(name):
            found.append(path)
    return Result("libraries", "ok", ", ".join(found) or "no NCCL, HCCL, CUDA or CANN was found")


def _devices() -> Iterator[Result]:
    reports = read_devices()
    if not reports:
        yield Result("devices", "ok", "there is no nvidia-smi or npu-smi to ask")
    for report in reports:
        devices = report.get("devices", ())
        sick = [f"{d['id']} is {d['health']}" for d in devices if d["health"].upper() != "OK"]
        if trouble := "; ".join(filter(None, [report["problem"], *sick])):
            yield Result("devices", "note", trouble, "Leave out or reset a card that is not OK.")
        else:
            yield Result("devices", "ok", f"{report['tool']} lists {len(devices)}, all healthy")

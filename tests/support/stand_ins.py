"""Builds the stand-in NCCL, HCCL, CUDA and ACL of tests/doubles, and runs ranks on them."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

from pytracer.common.installation import library_path
from support.environments import cached
from support.processes import JOBS, PATIENCE, descendants, started

DOUBLES = Path(__file__).parent.parent / "doubles"
FILE_NAMES = {
    "nccl": "libnccl.so.2",
    "hccl": "libhccl.so",
    "cuda": "libcuda.so.1",
    "acl": "libascendcl.so",
}
PLUG_IN = ("-shared", "-fPIC")
ACTIVATIONS = ["preload", "import before loading", "import after loading"]
TIMED = {"PYTRACER_DEVICE_TIMING": 1}
DRIVERS = {"nccl": "cuda", "hccl": "acl"}


def contents(directory):
    return [path.read_bytes() for path in sorted(directory.iterdir()) if path.is_file()]


def compile_(*arguments, compiler="g++"):
    command = [compiler, "-Wall", "-Wextra", "-Werror", "-pthread", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


def build_library(name, directory, *flags):
    """One stand-in. The device, and a collective library's driver, must be there already."""
    needed = ["libstand_in_device.so", *([FILE_NAMES[DRIVERS[name]]] if name in DRIVERS else [])]
    compile_(
        *("-std=c++17", "-shared", "-fPIC", DOUBLES / f"{name}.cpp", *flags),
        *("-o", directory / FILE_NAMES[name], f"-Wl,-soname,{FILE_NAMES[name]},-rpath,$ORIGIN"),
        *(f"-L{directory}", "-Wl,--no-as-needed", *(f"-l:{file}" for file in needed)),
    )


def stand_ins(*flags):
    """A directory with the four libraries under their real names."""

    def make(directory):
        directory.mkdir()
        device = directory / "libstand_in_device.so"
        compile_("-std=c++17", "-shared", "-fPIC", DOUBLES / "device.cpp", "-o", device, *flags)
        for name in ("cuda", "acl", "nccl", "hccl"):
            build_library(name, directory, *flags)

    return cached("stand-ins", (contents(DOUBLES), flags), make)


def c_program(name, output, *flags, linked_to=None):
    """Builds a file of tests/jobs/native. `linked_to` is a directory of stand-ins."""
    files = [*FILE_NAMES.values(), "libstand_in_device.so"]
    needed = [f"-L{linked_to}", "-Wl,--no-as-needed", *(f"-l:{file}" for file in files)]
    source = JOBS / "native" / f"{name}.c"
    compile_(source, "-o", output, *flags, *(needed if linked_to else ()), "-ldl", compiler="gcc")
    return output


def stand_in_environment(scratch):
    """What a process needs to find the stand-ins, and its peers under `scratch`."""
    return {"LD_LIBRARY_PATH": stand_ins(), "STAND_IN_DIR": scratch}


def in_python(activation, load, use):
    """The command, and what to preload."""
    before, after = ("import pytracer.auto" * (activation == own) for own in ACTIVATIONS[1:])
    script = "\n".join(["import ctypes, os", before, load, after, use])
    return [sys.executable, "-c", script], library_path() if activation == "preload" else ""


def library_job(library, scenario, *arguments):
    return [sys.executable, JOBS / "library_faults.py", library, scenario, *arguments]


@contextlib.contextmanager
def library_ranks(command, traces, ranks=4, env=None, preload=True):
    """Starts the ranks under one shell, which exits with 0 if they all do."""
    spawn = f'for r in $(seq 0 {ranks - 1}); do STAND_IN_RANK=$r "$@" & all="$all $!"; done'
    gather = "s=0; for p in $all; do wait $p || s=$?; done; exit $s"
    with tempfile.TemporaryDirectory() as scratch:
        settings = {
            **stand_in_environment(scratch),
            "STAND_IN_RANKS": ranks,
            "PYTRACER_DIR": traces,
            "PYTRACER_PYTHON": sys.executable,
            **({"LD_PRELOAD": library_path()} if preload else {}),
            **(env or {}),
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with started(
            ["bash", "-c", f"{spawn}; {gather}", "sh", *command], settings, **pipes
        ) as job:
            yield job


def run_library_ranks(command, traces, status=0, **options):
    """Runs the ranks to their end, and returns what they printed."""
    with library_ranks(command, traces, **options) as job:
        output = job.communicate(timeout=PATIENCE)[0]
    assert job.returncode == status, output
    assert not descendants(job)
    return output

"""Compiles the dispatcher hook against a job's torch. Ranks never do this themselves."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from pytracer.capture.hook_cache import cache_directories, hook_name, hook_path, source_directory
from pytracer.common.errors import PytracerError

_TIMEOUT_SECONDS = 600
_RETRY_AFTER_SECONDS = 24 * 3600
_OPTIONAL_METHODS = (
    *("blockCurrentStream", "getFutureResult", "getDuration", "getSequencenumber"),
    *("getTimeout", "getCompletionKey"),
)
_FORWARDED_METHODS = {
    *_OPTIONAL_METHODS,
    *("isCompleted", "isSuccess", "exception", "sourceRank", "result", "synchronize"),
    *("wait", "abort", "getFuture"),
}


class HookBuildError(PytracerError):
    """The native hook cannot be built, so the Python one will be used."""


def needs_build(torch_dir: str) -> bool:
    """False also when a build failed lately: each try costs a job half a minute."""
    try:
        if hook_path(torch_dir).exists():
            return False
        logs = [(d / hook_name(torch_dir)).with_suffix(".log") for d in cache_directories()]
    except OSError:
        return False
    ages = [time.time() - log.stat().st_mtime for log in logs if os.path.exists(log)]
    return all(age > _RETRY_AFTER_SECONDS for age in ages)


class HookBuild:
    """A running compiler. The result is published by rename, so builders need no lock."""

    def __init__(self, torch_dir: str, background: bool = False):
        try:
            self._target = _writable_cache() / hook_name(torch_dir)
            self._partial = self._target.with_suffix(f".{os.uname().nodename}.{os.getpid()}")
            self._log = self._partial.with_name(f"{self._partial.name}.out")
            command = [*_compile_command(Path(torch_dir)), "-o", str(self._partial)]
            self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            with self._log.open("wb") as log:
                self._compiler = subprocess.Popen(
                    ["nice", "-n", "19", *command] if background else command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env={**os.environ, "TMPDIR": self._scratch.name},
                    start_new_session=True,
                )
        except OSError as error:
            raise HookBuildError(str(error)) from None

    @property
    def running(self) -> bool:
        return self._compiler.poll() is None

    def finish(self) -> Path:
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._compiler.wait(_TIMEOUT_SECONDS)
            if self._compiler.returncode != 0:
                kept = self._log.replace(self._target.with_suffix(".log"))
                raise HookBuildError(f"the compiler failed; its output is in {kept}")
            self._partial.chmod(0o755)
            return self._partial.replace(self._target)
        except OSError as error:
            raise HookBuildError(str(error)) from None
        finally:
            self.cancel()

    def cancel(self) -> None:
        if self.running:
            os.killpg(self._compiler.pid, signal.SIGKILL)  # under `run`, it blocks the others
            self._compiler.wait()
        self._scratch.cleanup()
        for path in (self._partial, self._log):
            with contextlib.suppress(OSError):
                path.unlink()


def find_compiler() -> list[str]:
    given = shlex.split(os.environ.get("CXX", ""))
    for command in [given] if given else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    raise HookBuildError("no C++ compiler was found; install g++ or set CXX")


def _writable_cache() -> Path:
    for directory in cache_directories():
        with contextlib.suppress(OSError):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if directory.stat().st_uid == os.geteuid() and os.access(directory, os.W_OK):
                return directory
    raise HookBuildError(f"cannot write to {cache_directories()[0]}; set PYTRACER_CACHE")


def _compile_command(torch: Path) -> list[str]:
    headers = torch / "include/torch/csrc/distributed/c10d"
    methods = set(re.findall(r"virtual\s[^;(]*?(\w+)\(", (headers / "Work.hpp").read_text()))
    if unknown := methods - _FORWARDED_METHODS:
        # Standing in for a Work without forwarding all of it could change what the job does.
        raise HookBuildError(f"this torch is newer than pytracer: its Work has {sorted(unknown)}")
    defines = [f"-DPYTRACER_WORK_HAS_{name}" for name in _OPTIONAL_METHODS if name in methods]
    if "allow_inflight_collective_as_graph_input" in (headers / "ProcessGroup.hpp").read_text():
        defines.append("-DPYTRACER_HAS_WORK_REGISTRY")
    return [
        *find_compiler(),
        *("-std=c++2a" if _version(torch) >= (2, 12) else "-std=c++17", "-O2", "-DNDEBUG"),
        *("-shared", "-fPIC", "-fno-plt", "-fvisibility=hidden", "-Wl,-z,nodelete", "-s"),
        *shlex.split(os.environ.get("CXXFLAGS", "")),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(_uses_new_string_abi(torch))}",
        *defines,
        *("-I", str(source_directory()), "-isystem", str(torch / "include")),
        str(source_directory() / "torch/hook.cpp"),
        *(f"-L{torch / 'lib'}", "-lc10", "-ltorch_cpu"),
    ]


def _version(torch: Path) -> tuple[int, int]:
    found = re.search(r"__version__ = .(\d+)\.(\d+)", (torch / "version.py").read_text())
    return (int(found[1]), int(found[2])) if found else (0, 0)


def _uses_new_string_abi(torch: Path) -> bool:
    with (
        (torch / "lib/libc10.so").open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library,
    ):
        return library.find(b"_ZN3c105ErrorC1ENS_14SourceLocationESs") < 0

"""What a scenario plays on: a directory, and real commands under `pytracer run`."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from pytracer.common.errors import PytracerError

LOOPBACK = "127.0.0.1"
_LONGEST_RUN_SECONDS = 900
_GOOD_RUN = "good-run"
# A demo inside a job or a traced shell must not take on its settings.
_NOT_INHERITED = ("PYTRACER_", "SLURM_", "PET_", "OMP_", "ASCEND_", "LD_PRELOAD")


@dataclass(frozen=True)
class Node:
    """One command, as it would be typed on one machine of a cluster."""

    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)


class Stage(contextlib.ExitStack):
    def __init__(self, directory: Path, show: Callable[[str], None]):
        super().__init__()
        self.directory = directory
        self.traces, self.log = directory / "traces", directory / "job.log"
        self.baseline: Path | None = None
        self.run_id = f"demo-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        self.show = show
        for earlier in (self.traces, directory / _GOOD_RUN):  # of a demo that played here before
            shutil.rmtree(earlier, ignore_errors=True)

    def copy(self, name: str) -> str:
        """Puts a file of `jobs/` here, where it counts as the user's own code. Returns its name."""
        (self.directory / name).write_bytes(files("pytracer.demo.jobs").joinpath(name).read_bytes())
        return name

    def torchrun(self, script: str, ranks: int, *options: str, port: int = 0) -> list[str]:
        address = f"--master-addr={LOOPBACK}", f"--master-port={port or self.free_port()}"
        launcher = sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"
        return [*launcher, *address, *options, self.copy(script)]

    def free_port(self) -> int:
        with socket.socket() as probe:
            probe.bind((LOOPBACK, 0))
            return int(probe.getsockname()[1])

    def closed_port(self) -> int:
        """One on which nothing can listen while the scenario plays."""
        holder = self.enter_context(socket.socket())
        holder.bind((LOOPBACK, 0))
        return int(holder.getsockname()[1])

    def run(self, *nodes: Node, stall_after: float = 3, abort_after: float = 8) -> None:
        """Runs the job to its end, or until it has hung for `abort_after` seconds."""
        limits = "--stall-after", f"{stall_after:g}", "--abort-after", f"{abort_after:g}"
        self._run(nodes, ["--dir", self.traces.name, *limits], self.run_id)

    def run_baseline(self, *nodes: Node) -> None:
        """Runs the job as it was when it worked, for the verdict to compare with."""
        self.baseline = self.directory / _GOOD_RUN
        self._run(
            nodes, ["--dir", self.baseline.name, "--abort-after", "120"], f"{self.run_id}-good"
        )

    def _run(self, nodes: Sequence[Node], options: list[str], run_id: str) -> None:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_NOT_INHERITED) or name in ("PYTRACER_CACHE", "PYTRACER_LANG")
        }
        shared = {**inherited, "GLOO_SOCKET_IFNAME": "lo", "PYTRACER_RUN_ID": run_id}
        with self.log.open("wb") as log, contextlib.ExitStack() as running:
            started = []
            for node in nodes:
                words = ["pytracer", "run", *options, "--", *node.command]
                self.show(_as_typed(node.environment, words))
                process = subprocess.Popen(
                    [sys.executable, "-m", *words],
                    env={**shared, **node.environment},
                    cwd=self.directory,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
                running.callback(_end, process)
                started.append(process)
            try:
                for process in started:
                    process.wait(_LONGEST_RUN_SECONDS)
            except subprocess.TimeoutExpired:
                raise PytracerError(f"the job did not end; its output is in {self.log}") from None


def _as_typed(environment: Mapping[str, str], words: list[str]) -> str:
    settings = [f"{name}={value}" for name, value in environment.items() if "PATH" not in name]
    line = shlex.join("python" if word == sys.executable else word for word in words)
    return " ".join(["$", *settings, line.replace("python -m torch.distributed.run", "torchrun")])


def _end(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(40)
    process.kill()
    process.wait()

"""Starts the jobs of the checks, and ends them in time."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytracer
from pytracer.errors import PytracerError
from pytracer.installation import library_path
from support.processes import PYTRACER, TORCHRUN, free_port, started

_LONGEST_CHECK = 90  # seconds
_JOB = ["-m", "gpu_check.job"]


class Job:
    def __init__(self, process, home, deadline):
        self.process, self.traces = process, home / "traces"
        self._log, self._deadline = home / "output", deadline

    def wait_for(self, condition, failure):
        """`failure()` says what is wrong if the time runs out, or if the job ends first."""
        while True:
            over = self.process.poll() is not None or time.monotonic() > self._deadline
            if result := condition():
                return result
            assert not over, f"{failure()}\n{self.output()[-3000:]}"
            time.sleep(0.01)

    def finish(self):
        self.wait_for(lambda: self.process.poll() == 0, lambda: "the job did not end well")
        said = [line for line in self.output().splitlines() if "device timing is off" in line]
        assert not said, said[0]

    def output(self):
        return self._log.read_text(errors="replace")

    def answers(self):
        lines = self.output().split("\n")[:-1]
        return [json.loads(line[8:]) for line in lines if line.startswith("answer: ")]

    def report(self):
        """None until there is a trace."""
        time.sleep(0.5)
        with contextlib.suppress(PytracerError):
            return pytracer.analyze(self.traces)


class Runner:
    def __init__(self, seconds, stand_ins):
        self.deadline, self.stand_ins = time.monotonic() + seconds, stand_ins

    def torchrun(self, scenario, ranks, traced=True):
        launch = [*TORCHRUN, "--master-port", free_port(), "--nproc-per-node", ranks, *_JOB]
        command = [*([*PYTRACER, "run", "--"] if traced else []), *launch, scenario]
        return self._start(command, {"PYTRACER_DEVICE_TIMING": 1})

    def one_rank(self, scenario, preload, **env):
        settings = {"RANK": 0, "WORLD_SIZE": 1, "MASTER_PORT": free_port(), **env}
        if preload:
            settings.update(LD_PRELOAD=library_path(), PYTRACER_PYTHON=sys.executable)
        return self._start([sys.executable, *_JOB, scenario], settings)

    @contextlib.contextmanager
    def _start(self, command, env):
        patience = _LONGEST_CHECK * (4 if self.stand_ins else 1)
        with tempfile.TemporaryDirectory() as name, Path(name, "output").open("w") as log:
            env = {**env, **self._device_settings(name), "PYTRACER_DIR": f"{name}/traces"}
            streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log, "bufsize": 0}
            with started(command, env, **streams) as process:
                yield Job(process, Path(name), min(self.deadline, time.monotonic() + patience))

    def _device_settings(self, scratch):
        if not self.stand_ins:
            return {}
        from support.stand_ins import stand_in_environment

        return stand_in_environment(scratch)

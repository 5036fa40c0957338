"""Runs the scenarios of tests/jobs/accelerator, and judges what pytracer says of them."""

import contextlib
import json
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field

import psutil

import pytracer
from pytracer.common.installation import library_path
from support.hangs import flat
from support.processes import JOBS, PATIENCE, descendants, free_port, is_collector, started

ACTIVATIONS = ("run", "preload", "import")
_SCRIPT = JOBS / "on_accelerator.py"
_WITH_MODELS = ("ddp", "fsdp", "losses", "step_times")
_HEADLINE = re.compile(r"(?m)^([A-Z][A-Z ]+[A-Z])(?:: (.*?))?  \((?:proven|likely|possible)\)$")


@dataclass(frozen=True)
class Platform:
    accelerator: str
    python: str = sys.executable
    env: dict = field(default_factory=dict)
    patience: float = PATIENCE  # for one job

    @contextlib.contextmanager
    def start(self, home, *arguments, activation="run", ranks=4, env=None, torchrun=False):
        """Its log and its traces go into `home`. An `activation` of None leaves it untraced."""
        home.mkdir(parents=True, exist_ok=True)
        port = free_port()
        settings = {"ACCELERATOR": self.accelerator, "MASTER_PORT": port, **self.env, **(env or {})}
        settings |= {"PYTRACER_DIR": home / "traces", "STAND_IN_DIR": home}
        if arguments[0].startswith(_WITH_MODELS):  # or each rank would spend seconds importing it
            settings["IMPORT_BEFORE_FORK"] = "torch._dynamo torch.distributed.tensor"
        launcher = [JOBS / "forking_launcher.py", ",".join(map(str, range(ranks)))]
        if torchrun:
            meeting = ("--master-addr", "127.0.0.1", "--master-port", port)
            launcher = ["-m", "torch.distributed.run", *meeting, "--nproc-per-node", ranks]
        command = [self.python, *launcher, _SCRIPT, *arguments]
        if activation == "run":
            command = [self.python, "-m", "pytracer", "run", "--", *command]
        elif activation == "preload":
            preloaded = f"{settings.get('LD_PRELOAD', '')} {library_path()}".strip()
            settings |= {"LD_PRELOAD": preloaded, "PYTRACER_PYTHON": self.python}
        elif activation == "import":
            settings.setdefault("ACTIVATE", "before torch")
        with (home / "job.log").open("w") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log, "bufsize": 0}
            with started(command, settings, **streams) as process:
                yield Job(process, home, time.monotonic() + self.patience)


class Job:
    def __init__(self, process, home, deadline):
        self.process, self.traces = process, home / "traces"
        self._log, self._deadline = home / "job.log", deadline

    def wait_for(self, condition, failure, pause=0.01):
        """`failure()` says what is wrong if the time runs out, or if the job ends first."""
        while True:
            over = self.has_ended() or time.monotonic() > self._deadline
            if result := condition():
                return result
            assert not over, f"{failure()}\n{self.output()[-3000:]}"
            time.sleep(pause)

    def has_ended(self):
        return self.process.poll() is not None

    def finish(self):
        self.wait_for(lambda: self.process.poll() == 0, lambda: "the job did not end well")
        said = re.search(r".*(off from here on|is not simulated).*", self.output())
        assert not said, said[0]

    def terminate(self):
        """As a scheduler does."""
        for process in descendants(self.process):
            with contextlib.suppress(psutil.Error):
                if not is_collector(process):
                    process.send_signal(signal.SIGTERM)
        self.wait_for(self.has_ended, lambda: "SIGTERM did not end the job")

    def output(self):
        return self._log.read_text(errors="replace")

    def answers(self):
        lines = self.output().split("\n")[:-1]
        return [json.loads(line[8:]) for line in lines if line.startswith("answer: ")]

    def headlines(self):
        """Of the live verdicts: each kind, and whom it names."""
        found = _HEADLINE.findall(self.output())
        return [(kind.lower().replace(" ", "_"), whom) for kind, whom in found]

    def report(self):
        """None until there is a trace."""
        with contextlib.suppress(pytracer.PytracerError):
            return pytracer.analyze(self.traces)


def check_scenario(platform, scenario, home, activation="run", env=None):
    """Asserts that the verdict is right live and afterwards, and never wrong. Returns the last."""
    options = {"env": {**scenario.env, **(env or {})}, "torchrun": scenario.ends_by_watchdog}
    with platform.start(home, scenario.job, activation=activation, **options) as job:

        def is_right_by_now():
            report = job.report()
            _check_nobody_innocent_is_accused(scenario, report)
            if scenario.kind == "healthy" or scenario.ends_by_watchdog:
                return job.has_ended()
            was_said = activation != "run" or scenario.kind in dict(job.headlines())
            return was_said and _is_right(scenario, report)

        job.wait_for(is_right_by_now, lambda: f"the verdict is\n{job.report()}", pause=1)
        if scenario.kind == "healthy":
            job.finish()
        else:
            job.terminate()
    report = job.report()
    assert _is_right(scenario, report), f"afterwards the verdict is\n{report}"
    _check_nobody_innocent_is_accused(scenario, report)
    _check_live_verdicts(scenario, job)
    return report


def _is_right(scenario, report):
    verdict = report and report.verdict
    return (
        verdict
        and verdict.kind == scenario.kind
        and scenario.culprits in (None, verdict.culprits)
        and scenario.seq in (None, verdict.seq)
        and all(words in flat(report) for words in scenario.words)
    )


def _check_nobody_innocent_is_accused(scenario, report):
    for finding in (report.verdict, *report.findings) if report else ():
        assert not finding.internal_error, report
        if finding.kind != "straggler" and scenario.culprits is not None:
            assert set(finding.culprits) <= set(scenario.culprits), f"a wrong culprit in\n{report}"


def _check_live_verdicts(scenario, job):
    named = f"rank {scenario.culprits[0]}" if scenario.culprits else ""
    for kind, whom in job.headlines():
        assert kind == scenario.kind, job.output()
        assert whom == named or scenario.culprits is None, job.output()
    if scenario.ends_by_watchdog:
        assert "has cleared" not in job.output().partition("operation timeout")[2], job.output()

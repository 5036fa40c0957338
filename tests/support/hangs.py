"""Jobs that are left hanging while a test reads their traces and their output."""

import contextlib
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from support.processes import JOBS, PATIENCE, PYTRACER, is_collector, started, wait_until
from support.reports import report_when


def marked_line(script):
    """`file:line` of the line of a job that ends in "# here"."""
    lines = (JOBS / script).read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith("# here"))
    return f"{(JOBS / script).name}:{number}"


def flat(text):
    return " ".join(str(text).split())


def report_saying(traces, *phrases, evidence="", **options):
    """Analyses a running job until the verdict's summary has all the phrases."""

    def says_it(report):
        summary = report.verdict.summary
        shown = "\n".join([summary, *report.verdict.evidence])
        return evidence in shown and all(phrase in summary for phrase in phrases)

    return report_when(traces, says_it, **options)


@contextlib.contextmanager
def hanging(launcher, script, traces, *arguments, env=None, ranks=4):
    """Forked ranks, which are killed when the block ends."""
    settings = {"PYTRACER_STALL_AFTER": 0.5, **(env or {})}
    options = {"ranks": ranks, "env": settings, "hang_seconds": PATIENCE}
    with ThreadPoolExecutor(1) as background:
        outcome = background.submit(launcher.run, script, traces, *arguments, **options)
        try:
            yield
        finally:
            wait_until(lambda: _kill_ranks(launcher._server.pid) or outcome.done(), "the ranks")


def _kill_ranks(server):
    with contextlib.suppress(psutil.Error):
        for job in psutil.Process(server).children():
            for process in job.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if not is_collector(process):
                        process.kill()


class Run:
    """A `pytracer run` that is under way."""

    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, phrase):
        """Returns when it was first seen."""
        try:
            wait_until(lambda: phrase in flat(self.output), timeout=PATIENCE / 2)
        except AssertionError:
            raise AssertionError(f"it never said {phrase!r}:\n{self.output}") from None
        return time.time()

    def tell(self, line=""):
        print(line, file=self.process.stdin, flush=True)

    def finish(self):
        self.process.communicate(timeout=PATIENCE)
        print(self.output)
        return self.process.returncode


@contextlib.contextmanager
def running(command, traces, *options, env=None, prefix=(), tool=PYTRACER):
    log = traces.with_name(f"output-{time.monotonic_ns()}.log")
    words = [*prefix, *tool, "run", "--dir", traces, *options, "--", *command]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with log.open("w") as file, started(words, env, stdout=file, **pipes) as process:
        yield Run(process, log)


def forked(ranks, script, *arguments):
    """The command that runs these ranks of a job."""
    return [sys.executable, JOBS / "forking_launcher.py", ranks, JOBS / script, *arguments]

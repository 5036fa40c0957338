"""Runs a program of tests/jobs as real gloo ranks, quickly."""

import contextlib
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytracer
from pytracer.common.installation import library_path
from support.processes import JOBS, descendants, is_collector, started, wait_until


@dataclass
class Outcome:
    directory: Path
    codes: list
    outputs: list

    def report(self):
        report = pytracer.analyze(self.directory)
        assert not any(finding.internal_error for finding in report.findings), report
        return report

    def calls(self, rank):
        rows = pytracer.load(self.directory).collectives.to_pylist()
        return [row for row in rows if row["rank"] == rank]


class RankLauncher:
    def __init__(self, server):
        self._server = server

    def run(self, script, directory, *arguments, ranks=4, env=None, **options):
        with tempfile.TemporaryDirectory() as scratch:
            request = {
                "script": str(JOBS / script),
                "arguments": [str(argument) for argument in arguments],
                "ranks": ranks,
                "directory": str(directory),
                "scratch": scratch,
                "env": {name: str(value) for name, value in (env or {}).items()},
                **options,
            }
            print(json.dumps(request), file=self._server.stdin, flush=True)
            codes = json.loads(self._server.stdout.readline())
            outputs = [Path(scratch, f"rank{rank}.out").read_text() for rank in range(ranks)]
        wait_until(lambda: not any(map(is_collector, descendants(self._server))), "the collector")
        return Outcome(Path(directory), codes, outputs)


@contextlib.contextmanager
def rank_launcher():
    command = [sys.executable, Path(__file__).with_name("fork_server.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    settings = {"LD_PRELOAD": library_path(), "PYTRACER_PYTHON": sys.executable}
    with started(command, settings, **pipes) as server:
        yield RankLauncher(server)

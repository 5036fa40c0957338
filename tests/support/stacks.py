"""Runs a job on a real launcher or framework: untraced, traced, and with a rank that stalls."""

import contextlib
import re
import shlex
import subprocess
import tempfile

import pytracer
from support.networks import on_loopback_only
from support.processes import JOBS, PYTRACER, run, started
from support.reports import report_when

STACK_JOBS = JOBS / "stacks"
PATIENCE = 600
STALL_SECONDS = 5


def torchrun(python, *options, ranks=2):
    launcher = (python, "-m", "torch.distributed.run", "--master-addr=127.0.0.1")
    return [*launcher, "--nproc-per-node", ranks, *options]


def settings_for(directory):
    """What `pytracer env` prints, as NAME=VALUE."""
    printed = run([*PYTRACER, "env"], {"PYTRACER_DIR": directory}).stdout
    return [word for word in shlex.split(printed) if word != "export"]


def traced(command, directory):
    return [*PYTRACER, "run", "--dir", directory, "--", *command]


def results(command, env=None, **options):
    """What the ranks reported, in a job that must succeed without a word of warning."""
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"SCRATCH": scratch, "MASTER_PORT": 29500, **(env or {})}
        done = run(on_loopback_only(command), settings, PATIENCE, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    assert "the trace will be incomplete" not in done.stderr
    assert "cannot fully trace" not in done.stderr
    return sorted(re.findall(r"^(?:node\d: )?result (.*)", done.stdout, re.MULTILINE))


def assert_healthy(directory, ranks=2):
    report = pytracer.analyze(directory)
    assert report.verdict.kind == "healthy", report
    assert not any(finding.internal_error for finding in report.findings), report
    assert set(pytracer.load(directory).collectives["rank"].to_pylist()) == set(range(ranks))


def assert_unchanged_and_healthy(command, directory, env=None):
    untraced = results(command, env)
    assert any("loss" in line for line in untraced)
    assert results(traced(command, directory), env) == untraced
    assert_healthy(directory)
    return untraced


@contextlib.contextmanager
def running(command, env=None, **options):
    with tempfile.TemporaryDirectory() as scratch, open(f"{scratch}/log", "w+") as log:
        settings = {
            "SCRATCH": scratch,
            "MASTER_PORT": 29500,
            "PYTRACER_STALL_AFTER": STALL_SECONDS,
            **(env or {}),
        }
        try:
            pipes = {"stdout": log, "stderr": subprocess.STDOUT}
            with started(on_loopback_only(command), settings, **pipes, **options) as job:
                yield job
        finally:
            log.seek(0)
            print(log.read()[-6000:])  # pytest shows it after a failure


def await_report(job, directory, accept):
    return report_when(directory, accept, PATIENCE, job)


def await_step(job, directory, step):
    """Returns the trace once two ranks have got that far."""

    def has_trained(_):
        table = pytracer.load(directory).collectives
        rows = zip(table["rank"].to_pylist(), table["step"].to_pylist(), strict=True)
        return len({rank for rank, at in rows if at and at >= step}) == 2

    await_report(job, directory, has_trained)
    assert job.poll() is None
    return pytracer.load(directory)


def assert_stall_is_named(command, directory, env=None, rank=1):
    """`command` traces a job in which the rank sleeps in `read_shard`."""
    with running(command, {**(env or {}), "STALLING_RANK": rank}) as job:
        report = await_stall(job, directory)
    assert_names_the_stall(report, rank)
    return report


def await_stall(job, directory):
    return await_report(job, directory, lambda report: "in read_shard" in str(report))


def assert_names_the_stall(report, rank):
    assert (report.verdict.kind, report.verdict.culprits) == ("host_stall", (rank,)), report
    assert any("training.py:" in line for line in report.verdict.evidence), report

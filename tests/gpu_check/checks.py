"""Each check returns what it saw, or raises AssertionError. The last rank is the one at fault."""

import contextlib
import random

import numpy as np

import pytracer
from support.contest import FLIGHT_RECORDER, PYTRACER, UNTRACED, typical_with_error

_TIMED = "pytracer with device timing"
_TURNS, _ROUNDS = 40, 8
_MOST_OVERHEAD = 0.5  # per cent of step time


def _healthy_calls(job, rank=0):
    job.finish()
    report = job.report()
    assert report and report.verdict.kind == "healthy", report
    return [row for row in pytracer.load(job.traces).collectives.to_pylist() if row["rank"] == rank]


def _hang(runner, scenario, *kinds):
    def is_right(report):
        verdict = report and report.verdict
        return verdict and verdict.kind in kinds and (verdict.culprits, verdict.seq) == ((2,), 4)

    with runner.torchrun(scenario, 3) as job:
        job.wait_for(lambda: is_right(job.report()), lambda: f"the verdict is\n{job.report()}")
        return job.report().verdict.summary


def healthy_ddp(runner):
    with runner.torchrun("healthy_ddp", 2, traced=False) as plain:
        plain.finish()
        losses = plain.answers()
    with runner.torchrun("healthy_ddp", 2) as job:
        rows = _healthy_calls(job)
        assert job.answers() == losses != [], "tracing changed the losses"
    assert {row["layer"] for row in rows} == {"torch"}, "a library call has no torch call"
    assert all(row["device_ended_ns"] for row in rows), "a call has no device times"
    return f"{len(rows)} calls, each once and with device times; the losses are unchanged"


def size_mismatch(runner):
    return _hang(runner, "size_mismatch", "mismatch")


def missing_rank(runner):
    return _hang(runner, "missing_rank", "missing_rank", "host_stall")


def stuck_kernel(runner):
    return _hang(runner, "stuck_kernel", "stuck_collective")


def graph_capture(runner):
    with runner.torchrun("graph_capture", 2) as job:
        timed = [bool(row["device_ended_ns"]) for row in _healthy_calls(job)]
    assert timed == [True, True, True, False, True], f"the calls with device times are {timed}"
    return "the captured call has no marks, and the calls around it have"


def direct_calls(runner):
    with runner.one_rank("direct_calls", preload=True, PYTRACER_DEVICE_TIMING=1) as job:
        (row,) = _healthy_calls(job)
    assert (row["layer"], row["bytes"]) == ("nccl", 64) and row["device_ended_ns"], row
    return "a call through ctypes is recorded and timed"


def device_times(runner):
    with runner.torchrun("device_times", 2) as job:
        rows, events = _healthy_calls(job)[3:], np.array(job.answers()[0])
    marks = np.array([row["device_ended_ns"] - row["device_began_ns"] for row in rows]) / 1e6
    apart, usual = np.median(abs(marks - events)), np.median(events)
    said = f"marks and events differ by {apart:.3f} ms on calls of {usual:.1f} ms (medians)"
    assert apart < usual * (0.2 if runner.stand_ins else 0.02), said
    return said


def overhead(runner):
    """One rank, since ranks that share a GPU are time-sliced. The variants take turns."""
    variants = {
        UNTRACED: (False, 0, 0),
        FLIGHT_RECORDER: (False, 2000, 0),
        PYTRACER: (True, 0, 0),
        _TIMED: (True, 0, 1),
    }
    with contextlib.ExitStack() as stack:
        jobs = {}
        for name, (preload, entries, timed) in variants.items():
            env = {"TORCH_FR_BUFFER_SIZE": entries, "PYTRACER_DEVICE_TIMING": timed}
            jobs[name] = stack.enter_context(runner.one_rank("overhead", preload, **env))
        order = random.Random(0)
        for turn in range(_TURNS + 1):
            for job in order.sample(list(jobs.values()), len(jobs)):
                _take_turn(job, turn)
        times = {name: np.array(job.answers()[1:]) for name, job in jobs.items()}  # 0 warms up
        jobs[_TIMED].process.stdin.close()
        assert _healthy_calls(jobs[_TIMED])[-1]["device_ended_ns"], "timing had stopped"
    base = times.pop(UNTRACED)
    added = {
        name: typical_with_error(((own / base - 1) * 100).reshape(_ROUNDS, -1))
        for name, own in times.items()
    }
    lines = [f"{name} adds {cost:.2f}% +-{error:.2f}" for name, (cost, error) in added.items()]
    said = "\n".join([f"a step takes {np.median(base):.2f} ms", *lines])
    assert runner.stand_ins or added[_TIMED][0] <= _MOST_OVERHEAD, f"{said}\nover {_MOST_OVERHEAD}%"
    return said


def _take_turn(job, turn):
    job.process.stdin.write(b"\n")
    job.wait_for(lambda: len(job.answers()) > turn, lambda: "a variant did not finish its turn")


CHECKS = {
    check.__name__: check
    for check in (
        healthy_ddp,
        size_mismatch,
        missing_rank,
        graph_capture,
        direct_calls,
        device_times,
        overhead,
        stuck_kernel,  # last, in case the GPU is slow to recover
    )
}

"""Each check returns what it saw, or raises AssertionError."""

import contextlib
import itertools
import random
from functools import partial

import numpy as np

import pytracer
from pytracer.trace.trace import finished_on_device, holds_position
from support.accelerator_jobs import check_scenario
from support.accelerator_scenarios import SCENARIOS
from support.contest import FLIGHT_RECORDER, PYTRACER, UNTRACED, typical_with_error

_TIMED = {"PYTRACER_DEVICE_TIMING": 1}
_UNMARKED = {"PYTRACER_DEVICE_TIMING": 0}
_ONE_QUEUE = {"CUDA_DEVICE_MAX_CONNECTIONS": 1}
_TURNS, _ROUNDS = 40, 8
_MOST_OVERHEAD = 0.5  # per cent of step time
_ANSWERING_NS = 3 * 10**9
_BLOCKING_PLACES = ("item", "synchronize", "empty_cache", "first_launch", "full_queue")


class Bench:
    """Where one check runs its jobs. Each job has a numbered directory."""

    def __init__(self, platform, home):
        self.platform, self._homes = platform, (home / str(n) for n in itertools.count(1))
        self.is_simulated = platform.accelerator == "simgpu"

    def home(self):
        return next(self._homes)

    def start(self, *arguments, ranks=1, env=None, **options):
        # A single rank needs no transport, so the simulator can take the real GPU's settings.
        env = {**({"ACCELERATOR": "gpu"} if ranks == 1 else {}), **(env or {})}
        return self.platform.start(self.home(), *arguments, ranks=ranks, env=env, **options)


def _healthy_calls(job):
    """Rank 0's. Each must have been seen to finish on the device."""
    job.finish()
    report = job.report()
    assert report and report.verdict.kind == "healthy", report
    trace = pytracer.load(job.traces)
    calls = trace.ranks[0].calls()
    assert finished_on_device(calls)[holds_position(calls)].all(), "a call has no marks"
    return [row for row in trace.collectives.to_pylist() if row["rank"] == 0]


def losses(bench):
    with bench.start("losses", ranks=2, activation=None) as plain:
        plain.finish()
    with bench.start("losses", ranks=2) as job:
        rows = _healthy_calls(job)
    assert job.answers() == plain.answers() != [], "tracing changed the losses"
    assert {row["layer"] for row in rows} == {"torch"}, "a library call has no torch call"
    return f"{len(rows)} calls of DDP, each once and with marks; the losses are unchanged"


def direct_calls(bench):
    with bench.start("direct_calls") as job:
        (row,) = _healthy_calls(job)
    assert (row["layer"], row["bytes"]) == ("nccl", 64), row
    return "a call through ctypes is recorded and marked"


def one_queue(bench):
    """Check A: the marks add no order to a single hardware queue."""
    answers = []
    for env in (_UNMARKED, {}):
        with bench.start("overlap", ranks=2, env={**_ONE_QUEUE, **env}) as job:
            job.wait_for(lambda: len(job.answers()) == 2, lambda: "the job gave no answer")
            answers.append(job.answers())
    said = "\n".join(
        f"{what}: {without} without marks, {marked} with them"
        for what, without, marked in zip(
            ("a product overlaps an all_reduce", "crossed messages finish"), *answers, strict=True
        )
    )
    assert all(marked or not without for without, marked in zip(*answers, strict=True)), said
    return said


def answers_while_blocked(bench, place):
    """Check B: the driver answers the poller while the main thread waits in it."""
    with bench.start("blocked_in", place) as job:
        (since_ns,) = job.wait_for(job.answers, lambda: "the job never got stuck")

        def has_answered():
            process = job.report() and pytracer.load(job.traces).ranks[0]
            alive = process and process.last("alive")
            if alive and alive.time_ns > since_ns + 3 * _ANSWERING_NS:
                raise AssertionError(f"the poller's queries block behind {place}")
            return alive and alive.data.get("polled_ns", 0) > since_ns + _ANSWERING_NS

        job.wait_for(has_answered, lambda: "the collector gave no sign of life", pause=0.5)
    return "the poller still gets answers"


def global_capture(bench):
    """Check C."""
    with bench.start("global_capture") as job:
        _healthy_calls(job)
    return "a capture in global mode survives the poller"


def verdict(bench, scenario):
    """Check D: no setting of pytracer's is changed."""
    return check_scenario(bench.platform, scenario, bench.home()).verdict.summary


def device_times(bench):
    with bench.start("device_times", ranks=2, env=_TIMED) as job:
        rows, events = _healthy_calls(job)[3:], np.array(job.answers()[0])
    marks = np.array([row["device_ended_ns"] - row["device_began_ns"] for row in rows]) / 1e6
    apart, usual = np.median(abs(marks - events)), np.median(events)
    said = f"marks and events differ by {apart:.3f} ms on calls of {usual:.1f} ms (medians)"
    assert apart < usual * 0.02, said
    return said


def overhead(bench):
    """One rank, since ranks that share a GPU are time-sliced. The variants take turns."""
    one_queue_base = f"{UNTRACED}, one queue"
    variants = {  # the activation, the settings, and what it is compared with
        UNTRACED: (None, {}, None),
        one_queue_base: (None, _ONE_QUEUE, None),
        FLIGHT_RECORDER: (None, {"TORCH_FR_BUFFER_SIZE": 2000}, UNTRACED),
        PYTRACER: ("preload", {}, UNTRACED),
        f"{PYTRACER}, one queue": ("preload", _ONE_QUEUE, one_queue_base),
        f"{PYTRACER} with durations": ("preload", _TIMED, UNTRACED),
    }
    width = 64 if bench.is_simulated else 4096
    with contextlib.ExitStack() as stack:
        jobs = {}
        for name, (activation, env, _) in variants.items():
            options = {"activation": activation, "env": {"TORCH_FR_BUFFER_SIZE": 0, **env}}
            jobs[name] = stack.enter_context(bench.start("step_times", width, **options))
        order = random.Random(0)
        for turn in range(_TURNS + 1):
            for job in order.sample(list(jobs.values()), len(jobs)):
                _take_turn(job, turn)
        times = {name: np.array(job.answers()[1:]) for name, job in jobs.items()}  # 0 warms up
        traced = [name for name, (activation, *_) in variants.items() if activation]
        for name in traced:  # a tracer that had stopped would look cheap
            jobs[name].process.stdin.close()
            _healthy_calls(jobs[name])
    added = {
        name: typical_with_error(((times[name] / times[base] - 1) * 100).reshape(_ROUNDS, -1))
        for name, (*_, base) in variants.items()
        if base
    }
    lines = [f"{name} adds {cost:.2f}% +-{error:.2f}" for name, (cost, error) in added.items()]
    said = "\n".join([f"a step takes {np.median(times[UNTRACED]):.2f} ms", *lines])
    is_cheap = all(added[name][0] <= _MOST_OVERHEAD for name in traced)
    assert bench.is_simulated or is_cheap, f"{said}\nover {_MOST_OVERHEAD}%"
    return said


def _take_turn(job, turn):
    job.process.stdin.write(b"\n")
    job.wait_for(lambda: len(job.answers()) > turn, lambda: "a variant did not finish its turn")


# These measure time, and come first: a GPU may be slow to recover from a kernel that was killed.
ALONE = {check.__name__: check for check in (overhead, device_times, one_queue)}
SIDE_BY_SIDE = {
    **{check.__name__: check for check in (losses, direct_calls, global_capture)},
    **{f"blocked_in_{at}": partial(answers_while_blocked, place=at) for at in _BLOCKING_PLACES},
    **{s.name: partial(verdict, scenario=s) for s in SCENARIOS if s.is_in_gpu_check},
}

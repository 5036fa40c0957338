"""Launches, restarts, endings and pasted stacks."""

import pytest

import pytracer
from support.logs import analyze_text, gist, root_cause, timeout, traceback

BANNER = (
    "W0412 {}.000000 6999 torch/distributed/run.py:793] Setting OMP_NUM_THREADS environment "
    "variable for each process to be 1 in default, to avoid your system being overloaded, please "
    "further tune the variable for optimal performance in your application as needed.\n"
)
TRAINING = "".join(f"2026-04-12 11:00:0{n} step {n}/3 loss: 0.{n}\n" for n in (1, 2, 3))
FINISHED = TRAINING + "Training completed.\n"
FAILED = BANNER.format("09:00:00") + traceback(1, "KeyError: 'a'") + root_cause(1, 1)
C10D = "/env/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py"
IN_CALL = [("/w/train.py", 40, "main"), (C10D, 2806, "all_reduce")]
IN_DATA = [("/w/train.py", 31, "main"), ("/w/data.py", 9, "fetch")]


def py_spy(rank, frames):
    lines = "".join(f"    {name} ({file}:{line})\n" for file, line, name in frames[::-1])
    head = f"Process {700 + rank}: python train.py\nPython v3.11.9 (/usr/bin/python)\n\n"
    return f'{head}Thread {700 + rank} (idle): "MainThread"\n{lines}'


def faulthandler(rank, frames):
    lines = "".join(f'  File "{file}", line {n} in {name}\n' for file, n, name in frames[::-1])
    return f"Thread 0x00007f00000000{rank}0 (most recent call first):\n{lines}"


def pystack(rank, frames):
    lines = "".join(f'    (Python) File "{f}", line {n}, in {name}\n' for f, n, name in frames)
    return f"Traceback for thread {700 + rank} (python) [] (most recent call last):\n{lines}"


def test_the_last_launch_is_judged_and_the_others_are_listed(tmp_path):
    later = BANNER.format("10:00:00") + traceback(3, "ValueError: b")

    report = analyze_text(tmp_path, FAILED + later)

    assert report.verdict.culprits == (3,)
    assert "log/1: Rank 1" in report.findings[0].evidence[0]
    assert pytracer.analyze(tmp_path, run="log/1").verdict.culprits == (1,)


def test_a_job_that_recovered_says_so_first(tmp_path):
    verdict = analyze_text(tmp_path, FAILED + BANNER.format("10:00:00") + FINISHED).verdict

    assert verdict.kind == "healthy"
    assert verdict.summary.startswith("The job recovered")


def test_the_joined_logs_of_two_nodes_are_one_launch(tmp_path):
    second = BANNER.format("09:00:01") + timeout(9) + root_cause(9, -6, 1).replace("e01", "e02")

    report = analyze_text(tmp_path, FAILED + second)

    assert report.verdict.culprits == (1,)
    assert "launches" not in str(report)


@pytest.mark.parametrize(
    ("text", "kind", "words"),
    [
        (FINISHED, "healthy", "Training completed"),
        (TRAINING, "inconclusive", "The last step is 3 of 3, at 2026-04-12 11:00:03"),
        (FINISHED + "Saving model checkpoint\n", "inconclusive", "Training is over, but"),
        (TRAINING + "best score 71\n", "inconclusive", "ends with"),
        ("tensor([True, True, True])\n" * 50, "inconclusive", "ends with"),
    ],
    ids=["finished", "stops", "saving", "own last words", "unknown output"],
)
def test_how_a_log_ends(tmp_path, text, kind, words):
    verdict = analyze_text(tmp_path, BANNER.format("10:00:00") + text).verdict

    assert verdict.kind == kind
    assert words in " ".join([verdict.summary, *verdict.evidence])


@pytest.mark.parametrize("ranks", [(0, 1, 2, 3), (0, 2)], ids=["all", "some"])
def test_timeouts_in_the_first_collective_point_at_the_transport(tmp_path, ranks):
    verdict = analyze_text(tmp_path, "".join(timeout(rank, seq=1) for rank in ranks)).verdict

    assert (verdict.kind == "stuck_collective") == (len(ranks) == 4)
    assert "transport" in verdict.next_steps[0]


@pytest.mark.parametrize("dump", [py_spy, faulthandler, pystack])
def test_pasted_stacks_are_judged_as_snapshots(tmp_path, dump):
    text = "".join(f"rank {r}:\n" + dump(r, IN_DATA if r == 2 else IN_CALL) for r in range(4))

    report = analyze_text(tmp_path, text)

    assert gist(report)[:2] == ("host_stall", (2,))
    assert "data.py:9" in str(report)


def test_a_rank_that_is_guessed_from_its_pid_is_no_culprit(tmp_path):
    text = "".join(py_spy(rank, IN_DATA if rank == 2 else IN_CALL) for rank in range(4))

    assert gist(analyze_text(tmp_path, text))[:3] == ("host_stall", (), (2,))

"""Each way in which host code holds a rank up, on real gloo ranks."""

import fcntl
import os

import pytest

from support.frameworks import hugging_face
from support.hangs import forked, hanging, marked_line, report_saying, running


def slow(*row):
    return pytest.param(*row, marks=pytest.mark.slow)


# The job, what the summary says, what the advice says, and whether it can never pass by itself.
STALLS = [
    ("data_loader", ["its worker", "is blocked at {line} in __getitem__"], "{line}", False),
    slow("stopped_worker", ["its worker", "is stopped at {line}"], "kill -CONT", True),
    slow("dead_worker", ["workers", "{line}", "all idle"], "killed", False),
    slow("child_program", ["its child sleep"], "waits for", False),
    slow("shell_command", ["its child sleep"], "waits for", False),
    ("flock", ["cache.lock, held by rank 0, which waits in barrier"], "across a collective", False),
    slow("lock_holder_sleeps", ["is blocked at {line}"], "{line}", False),
    ("gil_thread", ["waits for the GIL", "{line} in upload"], "release the GIL", False),
    ("tokenizing", ["is busy at tokenizing.py:", "still moving"], "timeout", False),
    ("chinese_names", ["is blocked at {line} in 读取数据"], "{line}", False),
    slow("named_pipe", ["shard.bin at {line}"], "{line}", False),
    slow("locked_out", ["Ranks 0, 2 wait for the lock", "blocked at {line}"], "{line}", False),
    slow("silent_server", ["is blocked on 127.0.0.1:", "at {line}"], "{line}", False),
    ("stale_build_lock", ["{line}", "/lock, which no"], "Remove /", True),
    slow("saving", ["is busy saving", "{line}", "moving"], "timeout", False),
    slow("compiling", ["is compiling at {line}"], "timeout", False),
]


@pytest.mark.parametrize(("job", "phrases", "advice", "certain"), STALLS)
def test_the_chain_of_waits_ends_at_the_cause(launcher, tmp_path, job, phrases, advice, certain):
    script = f"stalls/{job}.py"
    line = marked_line(script)

    with hanging(launcher, script, tmp_path, 1, ranks=3):
        verdict = report_saying(tmp_path, *(p.format(line=line) for p in phrases)).verdict

    assert (verdict.kind, verdict.culprits) == ("host_stall", (1,))
    assert verdict.confidence == ("proven" if certain else "likely")
    assert advice.format(line=line) in verdict.next_steps[0]
    assert any(line in fact for fact in (verdict.summary, *verdict.evidence))


@pytest.mark.parametrize(
    ("job", "culprit", "phrase"),
    [
        slow("sleeps_in_grid", 2, "is blocked at sleeps_in_grid.py:"),
        ("holds_gil", 0, "holding the GIL"),
        ("stopped", 3, "is stopped at stopped.py:14"),
    ],
)
def test_a_rank_that_cannot_speak_for_itself_is_read(launcher, tmp_path, job, culprit, phrase):
    with hanging(launcher, f"faults/{job}.py", tmp_path, culprit):
        report_saying(tmp_path, phrase)

    verdict = report_saying(tmp_path, phrase).verdict  # also once the job has been killed
    assert (verdict.kind, verdict.culprits) == ("host_stall", (culprit,))


def test_a_lock_that_an_outsider_holds_is_named_with_its_holder(launcher, tmp_path):
    path, traces = tmp_path / "model.lock", tmp_path / "traces"

    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with hanging(launcher, "stalls/filelock_outside.py", traces, 0, path, ranks=2):
            verdict = report_saying(traces, f"the lock {path}", f"(pid {os.getpid()})").verdict

    assert (verdict.kind, verdict.culprits) == ("host_stall", (0,))


@pytest.mark.slow
def test_a_worker_of_datasets_map(native_hook, tmp_path):
    script, traces = "stalls/datasets_map.py", tmp_path / "traces"
    command = [hugging_face() / "python", *forked("0,1", script, 0)[1:]]
    env = {"SCRATCH": tmp_path, "HF_HOME": tmp_path, "HF_HUB_OFFLINE": 1}

    with running(command, traces, "--stall-after", 2, env=env):
        verdict = report_saying(traces, "its worker", f"{marked_line(script)} in tokenize").verdict

    assert (verdict.kind, verdict.culprits) == ("host_stall", (0,))

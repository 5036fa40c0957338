"""What `pytracer run` says and does while the job still hangs."""

import os
import signal
import sys

import pytest

import pytracer
from support.hangs import flat, forked, marked_line, report_saying, running
from support.processes import JOBS, PYTRACER, analysts_of, descendants, run, wait_until

pytestmark = pytest.mark.usefixtures("native_hook")


@pytest.fixture
def traces(tmp_path):
    return tmp_path / "traces"


def test_a_mismatch_is_said_once_though_the_job_never_stalls(tmp_path, traces):
    script = "stalls/silent_mismatch.py"
    command = forked("0,1,2", script, 1)

    with running(command, traces, "--stall-after", 600, env={"SCRATCH": tmp_path}) as job:
        job.wait_for("MISMATCH: rank 1 (proven)")
        (tmp_path / "stop").touch()

        assert job.finish() == 0
    assert job.output.count("pytracer: ") == 1 and marked_line(script) in job.output


def test_a_live_verdict_is_in_the_language_of_run(tmp_path, traces):
    command = forked("0,1,2", "stalls/silent_mismatch.py", 1)

    with running(command, traces, "--lang", "zh", env={"SCRATCH": tmp_path}) as job:
        job.wait_for("rank 1 (已证实)")

    assert "pytracer: 发现故障" in job.output


@pytest.mark.slow
def test_of_two_nodes_that_share_a_directory_one_says_the_mismatch(tmp_path, traces):
    env = {"SCRATCH": tmp_path, "WORLD_SIZE": 3}

    def node(ranks):
        command = forked(ranks, "stalls/silent_mismatch.py", 2)
        return running(command, traces, "--stall-after", 600, env=env)

    with node("0,1") as first, node("2") as second:
        wait_until(lambda: "MISMATCH: rank 2" in first.output + second.output, "the verdict")
        (tmp_path / "stop").touch()

        assert (first.finish(), second.finish()) == (0, 0)
    assert (first.output + second.output).count("MISMATCH") == 1
    assert not list(traces.glob(".*"))


def test_a_stall_is_said_once_and_so_is_its_end_and_the_job_is_unharmed(tmp_path, traces):
    script = "stalls/until_told.py"
    command = forked("0,1,2", script, 2, 2)

    with running(command, traces, "--stall-after", 1, env={"SCRATCH": tmp_path}) as job:
        job.wait_for(f"for rank 2, which is blocked at {marked_line(script)}")
        report_saying(traces, "rank 2", evidence="apart")  # a second snapshot brings no news
        assert flat(job.output).count("HOST STALL: rank 2") == 1
        watched = run([*PYTRACER, "watch", traces, "--once"]).stdout
        job.tell()
        job.wait_for("again. Ranks 0-1 wait in all_reduce #5")
        job.tell()

        assert job.finish() == 0
    assert "the stall has cleared" in job.output.partition("HOST STALL: rank 2")[2]
    assert "the sum is 6" in job.output
    assert pytracer.analyze(traces).verdict.kind == "healthy"
    assert (
        f"rank 2 after all_reduce #3 of the default group is blocked at {marked_line(script)}"
        in (flat(watched))
    )
    assert "ranks 0-1 all_reduce #4 of the default group waits for rank 2" in flat(watched)


@pytest.mark.slow
def test_the_analysis_holds_memory_only_while_the_job_stands_still(tmp_path, traces):
    job_then_more = ["sh", "-c", '"$@" && read line', "sh"]
    command = [*job_then_more, *forked("0,1,2", "stalls/until_told.py", 2, 1)]

    with running(command, traces, "--stall-after", 1, env={"SCRATCH": tmp_path}) as job:
        job.wait_for("HOST STALL: rank 2")
        (analyst,) = analysts_of(job.process.pid)
        report_saying(traces, "rank 2", evidence="apart")  # a later round
        assert analysts_of(job.process.pid) == [analyst]
        job.tell()
        job.wait_for("the sum is 6")
        wait_until(lambda: not analyst.is_running() and not analysts_of(job.process.pid))
        job.tell()

        assert job.finish() == 0


@pytest.mark.slow
def test_abort_after_saves_the_evidence_and_ends_even_a_stopped_rank(tmp_path, traces):
    command = forked("0,1,2", "faults/stopped.py", 1)

    with running(command, traces, "--abort-after", 8, env={"SCRATCH": tmp_path}) as job:
        assert job.finish() == 124
        assert not descendants(job.process)

    assert job.output.index("HOST STALL: rank 1") < job.output.index("ending the job")
    verdict = pytracer.analyze(traces).verdict
    assert (verdict.kind, verdict.culprits) == ("host_stall", (1,))


def test_abort_after_kills_a_job_that_ignores_sigterm(traces):
    command = ["sh", "-c", "trap '' TERM; sleep 600 & wait"]

    with running(command, traces, env={"PYTRACER_ABORT_AFTER": 1}) as job:
        assert job.finish() == 124
        assert not descendants(job.process)


def test_silence_after_a_graph_capture_is_no_stall(traces):
    command = [sys.executable, JOBS / "stalls/replays_graph.py", 9]

    with running(command, traces, "--abort-after", 4) as job:
        assert job.finish() == 0

    assert "ending the job" not in job.output


def test_run_gives_up_on_a_directory_that_blocks_and_returns_the_jobs_code(native_hook, traces):
    record = f"{sys.executable} {JOBS / 'capture/on_demand.py'}; exit 7"

    with running(["sh", "-c", record], traces) as job:
        job.tell(1)
        path = wait_until(lambda: next(traces.glob("rank0*.arrow"), None), "the trace")
        os.mkfifo(blocking := traces / "fifo")  # opening it blocks, like a server that is away
        blocking.replace(path)
        job.tell(5)

        assert job.finish() == 7
        (warning,) = (line for line in job.output.splitlines() if line.startswith("pytracer: "))
        assert str(traces) in warning and "traces are incomplete" in warning
        for left in descendants(job.process):
            left.send_signal(signal.SIGKILL)
        path.unlink()


def test_a_stall_is_said_even_if_no_trace_can_be_read(tmp_path):
    (blocked := tmp_path / "a-file").touch()

    with running(["sleep", 600], blocked, "--stall-after", 0.5) as job:
        job.wait_for("but the analysis gave no answer")

    assert job.output.count("no progress") == 1


@pytest.mark.parametrize("value", ["0", "-1", "soon", "nan", "inf"])
def test_a_limit_that_is_no_time_is_refused_before_the_job_starts(tmp_path, value):
    result = run([*PYTRACER, "run", f"--abort-after={value}", "--", "echo", "ran"], cwd=tmp_path)

    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("pytracer: --abort-after must be a number of seconds")


@pytest.mark.slow
def test_a_stalled_rank_that_exits_with_0_on_sigterm_did_not_leave_early(tmp_path, traces):
    script = "stalls/catches_the_signal.py"

    with running(
        forked("0,1", script, 1), traces, "--stall-after", 1, env={"SCRATCH": tmp_path}
    ) as job:
        job.wait_for(f"for rank 1, which is blocked at {marked_line(script)}")
        os.killpg(job.process.pid, signal.SIGTERM)
        job.finish()
        wait_until(lambda: not descendants(job.process), "the job to end")

    verdict = pytracer.analyze(traces).verdict
    assert (verdict.kind, verdict.culprits) == ("host_stall", (1,))
    assert marked_line(script) in verdict.summary


@pytest.mark.slow
def test_two_nodes_agree_on_a_stall_and_both_end(tmp_path, traces):
    env = {"SCRATCH": tmp_path, "WORLD_SIZE": 3}

    def node(ranks):
        limits = "--stall-after", 2, "--abort-after", 15
        return running(forked(ranks, "faults/sleeps.py", 2), traces, *limits, env=env)

    with node("0,1") as first, node("2") as second:
        assert (first.finish(), second.finish()) == (124, 124)

    silent, speaking = sorted((first.output, second.output), key=lambda said: "HOST STALL" in said)
    assert "HOST STALL" not in silent
    during, after = speaking.split("the job was ended")
    assert during.count("HOST STALL: rank 2") == after.count("HOST STALL: rank 2") == 1
    verdict = pytracer.analyze(traces).verdict
    assert (verdict.kind, verdict.culprits) == ("host_stall", (2,))


@pytest.mark.slow
def test_the_variable_ends_a_job_that_was_only_preloaded(launcher, traces):
    env = {"PYTRACER_ABORT_AFTER": 5}

    outcome = launcher.run("faults/sleeps.py", traces, 1, env=env, hang_seconds=100)

    assert outcome.codes[1] == -signal.SIGTERM
    verdict = outcome.report().verdict
    assert (verdict.kind, verdict.culprits) == ("host_stall", (1,))

"""Jobs that share a directory hear only of themselves, with no setting."""

import pytest

import pytracer
from support.hangs import forked, running
from support.processes import wait_until

pytestmark = pytest.mark.usefixtures("native_hook")


def test_a_healthy_job_and_a_hung_one_of_the_same_size_stay_apart(tmp_path):
    traces = tmp_path / "traces"

    def job(name, script, *options):
        (tmp_path / name).mkdir()
        return running(forked("0,1", script, 1), traces, *options, env={"SCRATCH": tmp_path / name})

    with job("healthy", "healthy/until_stopped.py", "--stall-after", 20) as healthy:
        wait_until(lambda: len(list(traces.glob("rank*"))) == 2, "the healthy job")
        with job("hung", "faults/sleeps.py", "--stall-after", 2, "--abort-after", 12) as hung:
            assert hung.finish() == 124
        (tmp_path / "healthy/stop").touch()
        assert healthy.finish() == 0

    assert "HOST STALL: rank 1" in hung.output
    assert "HOST STALL" not in healthy.output
    latest = pytracer.load(traces)
    kinds = [
        pytracer.analyze(traces, run=run).verdict.kind for run in (*latest.others, latest.name)
    ]
    assert kinds == ["healthy", "host_stall"]

"""Python stacks where they cannot be read from outside."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

import pytracer
from support.hangs import forked, marked_line, report_saying, running

# It may read the checkout wherever that is, and has no other right of root's.
_READ = "+dac_read_search"
_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
AS_A_USER = [*_NOBODY, f"--inh-caps={_READ}", f"--ambient-caps={_READ}"] * (os.geteuid() == 0)
_HIDE_PYSTACK = "import sys, pytracer.cli; sys.modules['pystack'] = None; pytracer.cli.main()"


@pytest.fixture
def scratch():
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o777)
        yield Path(directory)


@pytest.mark.parametrize(
    ("script", "phrase"),
    [
        ("stalls/data_loader.py", "its worker"),
        pytest.param("stalls/tokenizing.py", "is busy", marks=pytest.mark.slow),
        pytest.param("stalls/gil_thread.py", "gil_thread.py", marks=pytest.mark.slow),
    ],
)
def test_a_user_who_is_refused_ptrace_still_gets_the_line(scratch, script, phrase):
    env = {"SCRATCH": scratch, "REFUSE_PTRACE": 1, "PYTRACER_HOOK": "python", "HOME": scratch}
    command, traces = forked("0,1", script, 1), scratch / "traces"

    with running(command, traces, "--stall-after", 1, env=env, prefix=AS_A_USER):
        report = report_saying(traces, "for rank 1", phrase, evidence=marked_line(script))

    assert (report.verdict.kind, report.verdict.culprits) == ("host_stall", (1,))
    snapshots = pytracer.load(traces).ranks[1].named("snapshot")
    threads = [thread for event in snapshots for thread in event.data.get("threads", ())]
    assert not any(thread["name"] for thread in threads)  # pystack would have named them
    assert all(path.stat().st_uid for path in traces.iterdir())


@pytest.mark.slow
def test_without_pystack_a_rank_that_holds_the_gil_still_gives_its_line(native_hook, scratch):
    command, traces = forked("0,1", "faults/holds_gil.py", 0), scratch / "traces"
    tool = [sys.executable, "-c", _HIDE_PYSTACK]

    with running(command, traces, "--stall-after", 1, env={"SCRATCH": scratch}, tool=tool):
        report_saying(traces, "for rank 0", "holds_gil.py:13")
        verdict = report_saying(traces, "holds_gil.py:13", evidence="apart").verdict

    assert (verdict.kind, verdict.culprits) == ("host_stall", (0,))

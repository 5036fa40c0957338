import signal
import sys

import pytest

import pytracer
from pytracer.common.installation import library_path
from support.processes import JOBS, run


@pytest.mark.parametrize("hook", ["native"])
@pytest.mark.parametrize(
    ("way", "how", "code", "text"),
    [
        ("return", "exit", 0, ""),
        ("at_once", "exit", 0, ""),
        ("status", "exit", 3, ""),
        ("abort", "signal", signal.SIGABRT, ""),
        ("segfault", "signal", signal.SIGSEGV, ""),
        ("kill", "signal", signal.SIGKILL, ""),
        ("raise", "exception", 1, "KeyError: 'label'"),
        ("own_excepthook", "exception", 1, "KeyError: 'label'"),
        ("finally", "exception", 1, "KeyError: 'label'"),
        ("handled", "exception", 1, "KeyError: 'label'"),
    ],
)
def test_the_way_a_rank_ended_is_recorded_with_all_its_calls(run_ranks, way, how, code, text):
    outcome = run_ranks("capture/ends.py", way, ranks=1)

    ending = pytracer.load(outcome.directory).ranks[0].ending
    assert (ending.how, ending.code, ending.text) == (how, code, text)
    assert len(outcome.calls(0)) == 3
    assert outcome.report().verdict.kind == ("healthy" if code == 0 else "rank_died")


def test_100_000_collectives_survive_sigkill(run_ranks):
    outcome = run_ranks("capture/back_to_back.py", 100_000, ranks=1)

    table = pytracer.load(outcome.directory).collectives
    assert table["seq"].to_pylist() == list(range(1, 100_001))
    assert table["done_ns"].null_count == 0


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_shell_reports_the_signal_that_killed_its_child(shell, tmp_path):
    crashes = "import ctypes, runpy, sys; runpy.run_path(sys.argv[1]); ctypes.string_at(0)"
    job = [sys.executable, "-c", crashes, JOBS / "capture/on_demand.py"]
    settings = {"LD_PRELOAD": library_path(), "PYTRACER_DIR": tmp_path}

    run([shell, "-c", '"$@"; true', shell, *job], settings)

    ending = pytracer.load(tmp_path).ranks[0].ending
    assert (ending.how, ending.code) == ("signal", signal.SIGSEGV)

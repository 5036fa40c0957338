"""Real torchrun launchers that never assemble. The Rendezvous story covers different ports."""

import contextlib

import pytest

from support.hangs import report_saying, running
from support.processes import JOBS, TORCHRUN, free_port

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("native_hook")]
_C10D = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:{port}"]


@pytest.mark.parametrize(
    ("nodes", "phrase", "culprits"),
    [
        (
            [["--nnodes=3", "--node-rank=0"], ["--nnodes=3", "--node-rank=2"]],
            "2 of 3 nodes joined, and node 1 never came",
            (2, 3),
        ),
        ([["--nnodes=2", "--node-rank=1"]], "nothing shows that node 0 came", ()),
        ([["--nnodes=2", "--node-rank=0"]] * 2, "2 launchers claim node rank 0", ()),
        ([[*_C10D, "--rdzv-id=a"], [*_C10D, "--rdzv-id=b"]], "different rendezvous ids", ()),
        ([[*_C10D, "--rdzv-id=a"]], "1 of 2 nodes joined", ()),
        (
            [["--nnodes=3", "--node-rank=0"], ["--nnodes=2", "--node-rank=1"]],
            "disagree on how many they are: 2-3",
            (),
        ),
    ],
)
def test_launchers_that_never_assemble(tmp_path, nodes, phrase, culprits):
    port, traces = free_port(), tmp_path / "traces"

    with contextlib.ExitStack() as stack:
        for options in nodes:
            own = [option.format(port=port) for option in options]
            command = [*TORCHRUN, f"--master-port={port}", "--nproc-per-node=2", *own, "train.py"]
            stack.enter_context(running(command, traces, "--stall-after", 2))
        verdict = report_saying(traces, "No rank has started", phrase).verdict

    assert (verdict.kind, verdict.culprits) == ("rendezvous", culprits)


@pytest.mark.parametrize(
    ("how", "kind", "phrase"),
    [
        ("sleeps", "rendezvous", "which never reached it. Rank 1 is blocked at never_joins.py:13"),
        ("raises", "rank_died", "died before init_process_group: it raised FileNotFoundError"),
    ],
)
def test_a_rank_that_never_reaches_init_process_group(tmp_path, how, kind, phrase):
    job = [f"--master-port={free_port()}", "--nproc-per-node=2", JOBS / "meetings/never_joins.py"]
    traces, env = tmp_path / "traces", {"PYTHONPATH": JOBS}

    with running([*TORCHRUN, *job, 1, how], traces, "--stall-after", 2, env=env):
        verdict = report_saying(traces, phrase).verdict

    assert (verdict.kind, verdict.culprits) == (kind, (1,))

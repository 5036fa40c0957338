"""Whom a log accuses, and whom it must not."""

import textwrap

import pytest

from support.logs import (
    analyze_text,
    dump_signal,
    gist,
    root_cause,
    status,
    timeout,
    traceback,
)
from support.text_changes import CHANGES

OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
GLOO_TIMEOUT = "RuntimeError: [unbound_buffer.cc:78] Timed out waiting 5000ms for recv operation"
NCCL_ERROR = "torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1275"
CUDA_ERROR = (
    "watchdog thread terminated with exception: CUDA error: device-side assert triggered\n"
    "CUDA kernel errors might be asynchronously reported at some other API call, so the "
    "stacktrace below might be incorrect.\n"
)
TRAINING = "{'loss': 1.25, 'epoch': 0.1}\n"


def waiting(ranks, seq=42, **work):
    return "".join(timeout(rank, seq, **work) + status(rank, seq) for rank in ranks)


def waiting_unmarked(indexes):
    return "".join(timeout(None, index=index) for index in indexes)


def notify_timeout(rank, index, peer):
    return (
        f"[ERROR] 2025-01-02-03:04:05 (PID:4242, Device:0, RankID:{rank}) ERR00100 PTA call\n"
        "EI0002: [PID: 4242] 2025-01-02-03:04:05.678.901 The Notify register has not received the "
        f"Notify record from remote rank: [{peer}]. group:[g7], rankSize[8], rankId[{index}]\n"
    )


def id_wait(index):
    return (
        f"RuntimeError: [{index}] is setting up NCCL communicator and retrieving ncclUniqueId from "
        "[0] via c10d key-value store by key '0', but store->get('0') got error: Socket Timeout\n"
    )


# The log; then the verdict's kind, culprits, suspects and position.
LOGS = {
    "a rank that is silent is only a suspect": (waiting([1, 2, 3]), "inconclusive", (), (0,), 42),
    "so it is over gloo": (
        "".join(traceback(rank, GLOO_TIMEOUT) for rank in (0, 1, 3)),
        *("inconclusive", (), (2,), None),
    ),
    "the only other rank is one": ("world_size=2\n" + waiting([1]), "inconclusive", (), (0,), 42),
    "a short excerpt has no suspect": (waiting([6]), "inconclusive", (), (), 42),
    "a rank that says it is idle is missing": (
        dump_signal(0, 41, 41, sender=1) + waiting([1, 2]),
        *("missing_rank", (0,), (), 42),
    ),
    "unless it sent the signal, from another group": (
        dump_signal(0, 41, 41, sender=0) + waiting([1, 2]),
        *("inconclusive", (), (0,), 42),
    ),
    "a rank in an earlier call is a suspect": (
        waiting([0, 1, 2]) + waiting([3], 41),
        *("inconclusive", (), (3,), 41),
    ),
    "all ranks alike, by the launch command": (
        "torchrun --nnodes 1 --nproc_per_node 4 train.py\n" + waiting(range(4)),
        *("stuck_collective", (), (), 42),
    ),
    "all ranks alike, by the size of the output": (
        waiting(range(4), op="_REDUCE_SCATTER_BASE", numel=(400, 100)),
        *("stuck_collective", (), (), 42),
    ),
    "one node of two is not all ranks": (
        "torchrun --nnodes 2 --nproc_per_node 4 train.py\n" + waiting(range(4)),
        *("inconclusive", (), (), 42),
    ),
    "one against one": (
        waiting([2]) + waiting([3], numel=(64, 64)),
        *("mismatch", (), (2, 3), 42),
    ),
    "one against three": (
        waiting([0, 1, 2]) + waiting([5], op="BROADCAST"),
        *("mismatch", (5,), (), 42),
    ),
    "different operations without positions": (
        (timeout(None, op="REDUCE", index=0) + waiting_unmarked([1, 2, 3])).replace(
            "SeqNum=42, ", ""
        ),
        *("mismatch", (), (0,), None),
    ),
    "equal numbers in different groups": (
        timeout(0) + status(0, group="3(tp)") + timeout(9, op="REDUCE", index=1),
        *("inconclusive", (), (), 42),
    ),
    "the root cause is a victim": (
        traceback(3, OUT_OF_MEMORY) + waiting([0, 1]) + root_cause(0, -6),
        *("rank_died", (3,), (), 42),
    ),
    "an abort alone": (root_cause(1, -6), "inconclusive", (), (), None),
    "a kill after the timeouts": (waiting([1]) + root_cause(3, -9), "inconclusive", (), (), 42),
    "garbage after a timeout": (
        waiting([1]) + traceback(1, "EOFError: Ran out of input") + root_cause(1, 1),
        *("inconclusive", (), (), 42),
    ),
    "an exception with any name": (
        traceback(2, "hub.errors.EntryNotFound: no such file") + waiting([0]),
        *("rank_died", (2,), (), 42),
    ),
    "NCCL's name for an error is no exception": (
        traceback(1, NCCL_ERROR) + "[rank1]: ncclInternalError: Internal check failed.\n",
        *("inconclusive", (), (), None),
    ),
    "clean-up that fails after a collective did": (
        traceback(1, NCCL_ERROR) + traceback(1, "AttributeError: no attribute 'engine'", "close"),
        *("inconclusive", (), (), None),
    ),
    "a warning that quotes an error": (
        "[rank0]:[W412 09:15:02.1 a.cpp:12] Warning: ImportError: no libfoo (function f)\n",
        *("inconclusive", (), (), None),
    ),
    "an error that was caught": (
        traceback(None, OUT_OF_MEMORY) + TRAINING + "Training completed.\n",
        *("healthy", (), (), None),
    ),
    "the default group's watchdog gives the global rank": (
        f"  what():  [PG ID 0 PG GUID 0(default_pg) Rank 2] Process group {CUDA_ERROR}",
        *("rank_died", (2,), (), None),
    ),
    "another group's does not": (
        f"  what():  [PG ID 2 PG GUID 7(tp) Rank 2] Process group {CUDA_ERROR}",
        *("rank_died", (), (), None),
    ),
    "an old watchdog's rank that torchrun bears out": (
        f"[E ProcessGroupNCCL.cpp:915] [Rank 5] NCCL {CUDA_ERROR}" + root_cause(5, -6),
        *("rank_died", (5,), (), None),
    ),
    "a traceback in Rich's box": (
        "│ /work/train.py:88 in step      │\n╰─────╯\nKeyError: 'labels'\n" + root_cause(1, 1),
        *("rank_died", (1,), (), None),
    ),
    "ssh passes on a job's failure": (
        traceback(1, "ValueError: bad") + "pdsh@node01: node02: ssh exited with exit code 255\n",
        *("rank_died", (1,), (), None),
    ),
    "a missed heartbeat is no failed rendezvous": (
        "The node 'node02_1_0' has failed to send a keep-alive heartbeat to the rendezvous '1' "
        "due to an error of type RendezvousTimeoutError.\n",
        *("inconclusive", (), (), None),
    ),
    "the store goes after the job has failed": (
        waiting([8]) + traceback(None, "api.RendezvousConnectionError: The connection failed."),
        *("inconclusive", (), (), 42),
    ),
    "a connection that NCCL retries": (
        "node01:1:2 [0] NCCL INFO socketPollConnect: connect to 192.0.2.2<42> returned Connection "
        "refused, retrying (1/34) after sleep for 100 msec\n",
        *("inconclusive", (), (), None),
    ),
    "a store that was reached in the end": (
        "[c10d] The server socket on [node01]:29500 has timed out, will retry.\n" + TRAINING,
        *("inconclusive", (), (), None),
    ),
    "a port that another launcher of the job holds": (
        "[c10d] The server socket has failed to listen on any local network address.\n"
        "Epoch 1:  50%|#####     | 5/10 [00:05<00:05, 1.00it/s]\n",
        *("inconclusive", (), (), None),
    ),
    "one node has nobody to meet": (
        "torchrun --nproc_per_node 8 train.py\nSetting OMP_NUM_THREADS environment variable\n",
        *("inconclusive", (), (), None),
    ),
    "a guess in the report's own words": (
        "Could this be an uncorrectable ECC error?\n" + waiting([6]),
        *("inconclusive", (), (), 42),
    ),
    "a harmless InfiniBand event": (
        "NCCL WARN NET/IB : mlx5_0:1 Got async event : client reregistration\nfatal: no git\n",
        *("inconclusive", (), (), None),
    ),
    "HCCL's peer is a suspect": (notify_timeout(2, 2, 5), "inconclusive", (), (5,), None),
    "unless it is numbered in a subgroup": (notify_timeout(10, 2, 5), "inconclusive", (), (), None),
    "the id is awaited from rank 0": (id_wait(1) + id_wait(2), "comm_init", (0,), (), None),
    "but not in a subgroup": (f"[rank5]: {id_wait(1)}", "comm_init", (), (), None),
    "nor where another line shows one": (
        f"[rank6]: {id_wait(2)}{id_wait(1)}",
        *("comm_init", (), (), None),
    ),
}


@pytest.mark.parametrize("case", LOGS)
def test_the_log_gets_its_verdict_however_it_was_pasted(case, tmp_path):
    text, *expected = LOGS[case]

    assert list(gist(analyze_text(tmp_path, text))) == expected
    for name, change in CHANGES.items():
        assert list(gist(analyze_text(tmp_path, change(text)))) == expected, name


def test_two_hosts_with_one_number_are_in_subgroups(tmp_path):
    report = analyze_text(tmp_path, f"node01: {id_wait(1)}node02: {id_wait(1)}")

    assert gist(report) == ("comm_init", (), (), None)


def test_a_send_and_a_receive_without_peers_prove_nothing(tmp_path):
    report = analyze_text(tmp_path, timeout(0, op="SEND") + timeout(1, op="RECV"))

    assert gist(report) == ("inconclusive", (), (), 42)


@pytest.mark.parametrize(("indexes", "culprits"), [((0, 1), (2,)), ((0, 8), ())])
def test_the_labels_of_srun_are_ranks_only_if_watchdogs_bear_that_out(tmp_path, indexes, culprits):
    raised = textwrap.indent(traceback(None, "KeyError: 'labels'"), "2: ")
    timeouts = (f"{task}: {timeout(None, index=index)}" for task, index in enumerate(indexes))

    report = analyze_text(tmp_path, raised + "".join(timeouts))

    assert gist(report) == ("rank_died", culprits, (), 42)


def test_an_error_ends_with_its_line_unless_that_was_wrapped(tmp_path):
    text = waiting([0]) + traceback(2, "KeyError: 'labels'") + "using NCCL for this job\n"

    assert analyze_text(tmp_path, text).verdict.summary.endswith("raised KeyError: 'labels'.")


def test_an_open_verdict_gives_the_command_that_will_settle_it(tmp_path):
    report = analyze_text(tmp_path, "$ torchrun --nproc_per_node 8 train.py\n" + waiting([1]))

    assert "pytracer run -- torchrun --nproc_per_node 8 train.py" in report.verdict.next_steps[0]


def test_timeouts_at_different_positions_do_not_show_that_all_entered_alike(tmp_path):
    report = analyze_text(tmp_path, "world_size=2\n" + timeout(0, 122) + timeout(1, 126))

    assert report.verdict.kind == "inconclusive"


@pytest.mark.parametrize("prefix", ["[rank{}]:", ""])
def test_the_timeouts_of_torch_2_15_leave_the_silent_rank_as_a_suspect(tmp_path, prefix):
    line = (
        "[E1229 07:07:42.2 WorkNCCL.cpp:372] [TC][rank={}][name=0] Operation timed out after 9 ms\n"
    )
    text = "".join(prefix.format(rank) + line.format(rank) for rank in (0, 1, 3))

    verdict = analyze_text(tmp_path, text).verdict

    assert (verdict.kind, verdict.culprits, verdict.suspects) == ("inconclusive", (), (2,))


@pytest.mark.parametrize(
    ("error", "kind"),
    [("ValueError: bad sample", "rank_died"), ("DistBackendError: NCCL error", "device_fault")],
)
def test_an_outlived_link_error_wins_only_if_it_explains_the_end(tmp_path, error, kind):
    old = "node:27:31 [0] NCCL WARN NET/IB : mlx5_0:1 Got non-fatal async event: port error(10)\n"
    training = "".join(f"step {step}000 loss 1.{step}\n" for step in range(1, 8))

    assert analyze_text(tmp_path, old + training + traceback(1, error)).verdict.kind == kind


@pytest.mark.parametrize(
    "cut",
    [
        'Traceback (most recent call last):\n  File "train.py", line 9, in main\n    step(',
        timeout(3)[:110],
        "[ERROR] 2026-01-05-09:00:01 (PID:71, Device:1, RankID:-1) ERR00100 PTA call failed.\n",
    ],
)
def test_an_excerpt_with_part_of_an_error_is_not_said_to_show_no_fault(tmp_path, cut):
    bar = "Step:   2%|    | 110/5000 [04:56<1:33:50,  1.15s/it, loss=0.41]\n"

    verdict = analyze_text(tmp_path, bar + cut).verdict

    assert "part of an error" in verdict.summary
    assert any("step is 110 of 5000" in line for line in verdict.evidence)


def test_an_exception_that_training_outlived_is_not_why_a_cancelled_job_ended(tmp_path):
    logged = 'Traceback (most recent call last):\n  File "rows.py", line 9, in encode\n    go()\n'
    logged += "ValueError: the row is too long\n\n{'loss': 1.5, 'epoch': 0.1}\n"
    stop = "W0105 09:00:01.000000 71 api.py:704] Received 1 death signal, shutting down workers\n"
    kill = "W0105 09:00:01.100000 71 api.py:897] Sending process 72 closing signal SIGHUP\n"

    assert "ended by SIGHUP" in analyze_text(tmp_path, logged + stop + kill).verdict.summary
    failed = logged + kill.replace("SIGHUP", "SIGTERM") + stop
    assert "raised ValueError" in analyze_text(tmp_path, failed).verdict.summary

"""Jobs that really hang on the stand-in libraries, with no torch and no launcher."""

import pytest

import pytracer
from support.reports import report_when
from support.stand_ins import (
    TIMED,
    c_program,
    library_job,
    library_ranks,
    run_library_ranks,
    stand_ins,
)

FAULTS = {  # the kind, the culprits when rank 2 is at fault, seq, and words of the verdict
    "size_mismatch": ("mismatch", (2,), 4, "16 x float32"),
    "missing_rank": ("missing_rank", (2,), 4, "never issued all_reduce #4"),
    "exits_early": ("missing_rank", (2,), 4, "left cleanly"),
    "crashes": ("rank_died", (2,), 4, "SIGSEGV"),
    "stuck_kernel": ("stuck_collective", (2,), 4, "queued but never started on rank 2"),
    "stuck_before_send": ("stuck_collective", (2,), 1, "send to rank 3"),
    "stuck_behind_many": ("stuck_collective", (2,), 1, "never started on rank 2"),
    "stuck_everywhere": ("stuck_collective", (), 4, "never started on ranks 0-3"),
    "dead_link": ("stuck_collective", (), 6, "started on every device and finished on none"),
    "crossed_groups": ("deadlock", (2,), 4, "another order"),
    "all_receive_first": ("deadlock", (), 1, "rank 0 -> rank 3"),
    "all_await_a_message": ("deadlock", (), 1, "rank 0 -> rank 3"),
    "stuck_before_replay": ("stuck_collective", (2,), 3, "graph replay #3"),
    "never_suspends": ("missing_rank", (2,), 4, "barrier #4"),
    "stopped": ("host_stall", (2,), 4, "is stopped"),
    "never_enters_init": ("comm_init", (2,), None, "Rank 2 never entered the set-up"),
    "never_enters_subset": ("comm_init", (2,), None, "Rank 2 never entered"),
    "init_fails": ("comm_init", (2,), None, "failed on rank 2"),
    "other_size_in_init": ("comm_init", (2,), None, "rank 2 gave 5"),
    "crossed_inits": ("comm_init", (2,), None, "rank 2 waits in another set-up"),
    "skips_second_init": ("comm_init", (2,), None, "rank 2 waits in a collective"),
}
NEED_NO_DEVICE = ["size_mismatch", "missing_rank", "all_await_a_message", "never_enters_subset"]
ONLY_ON_NCCL = (
    "stuck_before_send",
    "stuck_behind_many",
    "crossed_inits",
    "other_size_in_init",
    "never_suspends",
)
ONLY_ON_HCCL = ("stuck_before_replay",)  # the simulated GPU has CUDA's graphs
UNMARKED = {"PYTRACER_DEVICE_TIMING": 0}


def words_of(report):
    return " ".join(str(report).split())


def settled(command, traces, env, expected):
    kind, culprits, seq, words = expected

    def is_expected(report):
        verdict = report.verdict
        said = (verdict.kind, verdict.culprits, verdict.seq) == (kind, culprits, seq)
        assert all(set(f.culprits) <= {*culprits} for f in (verdict, *report.findings)), report
        return said and words in words_of(report)

    with library_ranks(command, traces, env=env):
        return report_when(traces, is_expected)


def check_fault(library, fault, traces, env):
    env = {**env, "STAND_IN_CUT": 6 if fault == "dead_link" else 0}
    if fault == "stopped":
        env["PYTRACER_STALL_AFTER"] = 2
    report = settled(library_job(library, fault, 2), traces, env, FAULTS[fault])

    assert "library_faults.py:" in words_of(report)
    assert 2 in report.verdict.group.ranks or fault.startswith("all_")


@pytest.mark.parametrize(
    ("library", "fault"),
    [("nccl", f) for f in FAULTS if f not in ONLY_ON_HCCL]
    + [("hccl", f) for f in FAULTS if f not in ONLY_ON_NCCL],
)
def test_with_default_settings_the_fault_gets_its_verdict(tmp_path, library, fault):
    check_fault(library, fault, tmp_path, {})


@pytest.mark.parametrize(("library", "fault"), [("nccl", "stuck_kernel"), ("hccl", "dead_link")])
def test_timed_marks_give_the_same_verdicts(tmp_path, library, fault):
    check_fault(library, fault, tmp_path, TIMED)


def test_a_config_twin_is_the_same_collective(tmp_path):
    run_library_ranks(library_job("nccl", "config_twin", 1), tmp_path)

    rows = pytracer.load(tmp_path).collectives.to_pylist()
    assert [r["op"] for r in rows if r["rank"] == 1] == ["all_reduce"] * 4 + ["barrier"] * 2
    assert pytracer.analyze(tmp_path).verdict.kind == "healthy"


@pytest.mark.parametrize(
    ("library", "env", "card"),
    [("nccl", {}, "GPU 2 of"), ("hccl", {"STAND_IN_FIRST_CARD": 4}, "NPU 6 of")],
)
def test_the_stuck_card_is_named_as_its_driver_names_it(tmp_path, library, env, card):
    with library_ranks(library_job(library, "stuck_kernel", 2), tmp_path, env=env):
        report_when(tmp_path, lambda report: f"Rank 2 runs on {card}" in words_of(report))


@pytest.mark.parametrize(
    ("library", "fault"), list(zip(["nccl", "hccl"] * 2, NEED_NO_DEVICE, strict=True))
)
def test_host_records_alone_settle_some_faults(tmp_path, library, fault):
    check_fault(library, fault, tmp_path, UNMARKED)


@pytest.mark.parametrize("library", ["nccl", "hccl"])
def test_without_marks_completion_is_unknown(tmp_path, library):
    expected = ("inconclusive", (), None, "PYTRACER_DEVICE_TIMING=1")

    settled(library_job(library, "stuck_kernel", 2), tmp_path, UNMARKED, expected)


@pytest.mark.parametrize("library", ["nccl", "hccl"])
def test_a_plain_c_program_gets_traces_and_a_verdict(tmp_path, library):
    program = c_program("size_mismatch", tmp_path / "program", linked_to=stand_ins())

    run_library_ranks([program, library], tmp_path / "good")
    settled([program, library, 1], tmp_path / "bad", {}, ("mismatch", (1,), 4, "8 x float32"))

    assert pytracer.analyze(tmp_path / "good").verdict.summary.startswith("The 20 calls of 4 ranks")


@pytest.mark.parametrize("library", ["nccl", "hccl"])
def test_ranks_that_give_up_on_a_set_up_are_not_blamed_for_dying(tmp_path, library):
    env = {"STAND_IN_CONNECT_TIMEOUT": 2}

    with library_ranks(library_job(library, "never_enters_init", 2), tmp_path, env=env):
        report_when(tmp_path, lambda _: all(p.ending for p in pytracer.load(tmp_path).processes))
        verdict = pytracer.analyze(tmp_path).verdict

    assert (verdict.kind, verdict.culprits) == ("comm_init", (2,))
    assert any("got" in line for line in verdict.evidence), verdict


def verdict_after_endings(scenario, traces, endings, env=None):
    def have_ended(_):
        return sum(bool(p.ending) for p in pytracer.load(traces).ranks.values()) >= endings

    with library_ranks(library_job("nccl", scenario, 2), traces, env=env):
        report_when(traces, have_ended)
    return pytracer.analyze(traces).verdict


def test_ranks_that_abort_after_waiting_are_not_blamed(tmp_path):
    verdict = verdict_after_endings("aborts", tmp_path, 3)

    assert (verdict.kind, verdict.culprits, verdict.seq) == ("missing_rank", (2,), 4)


@pytest.mark.parametrize(
    ("env", "kind", "culprits"), [(UNMARKED, "inconclusive", ()), ({}, "stuck_collective", (2,))]
)
def test_the_rank_whose_watchdog_fires_first_is_not_blamed(tmp_path, env, kind, culprits):
    verdict = verdict_after_endings("watchdog_ends_it", tmp_path, 1, env)

    assert (verdict.kind, verdict.culprits) == (kind, culprits), verdict


def test_ranks_that_learn_of_a_lost_peer_by_polling_are_not_blamed(tmp_path):
    verdict = verdict_after_endings("peers_notice_a_kill", tmp_path, 4)

    assert (verdict.kind, verdict.culprits) == ("rank_died", (2,))


@pytest.mark.parametrize("env", [{}, TIMED], ids=["default", "timed"])
def test_an_abort_does_not_make_a_stuck_call_look_finished(tmp_path, env):
    run_library_ranks(library_job("nccl", "aborts"), tmp_path, 1, env={**env, "STAND_IN_CUT": 4})

    verdict = pytracer.analyze(tmp_path).verdict

    assert (verdict.kind, verdict.culprits, verdict.seq) == ("stuck_collective", (), 4)

"""Ranks that hang in init_process_group or new_group."""

import socket

import pytest

import pytracer
from support.hangs import hanging, report_saying
from support.processes import free_port


@pytest.fixture
def ports():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield {"MASTER_PORT": free_port(), "OTHER_PORT": closed.getsockname()[1]}


@pytest.mark.parametrize(
    ("fault", "phrase", "advice"),
    [
        ("absent", "for rank 2, which never came", "Check that rank 2 started"),
        ("port", "ranks 0-1, 3 have {MASTER_PORT}; rank 2 has {OTHER_PORT}", "MASTER_PORT"),
        ("size", "ranks 0-1, 3 have 4; rank 2 has 5", "WORLD_SIZE"),
        ("rank", "started as rank 1, and none is seen as rank 2", "twice"),
    ],
)
def test_a_rank_that_does_not_meet_the_others(launcher, tmp_path, ports, fault, phrase, advice):
    with hanging(launcher, "meetings/tcp_store.py", tmp_path, 2, fault, env=ports):
        verdict = report_saying(tmp_path, phrase.format(**ports)).verdict

    assert (verdict.kind, verdict.culprits) == ("rendezvous", (2,))
    assert advice in verdict.next_steps[0]


@pytest.mark.parametrize(
    ("script", "culprit", "phrase"),
    [
        ("faults/skipped_new_group.py", 0, "never called new_group #1"),
        ("meetings/reordered_groups.py", 1, "Rank 1 skipped or reordered a new_group"),
    ],
)
def test_a_new_group_that_one_rank_gets_wrong(launcher, tmp_path, script, culprit, phrase):
    with hanging(launcher, script, tmp_path, culprit):
        verdict = report_saying(tmp_path, phrase).verdict

    assert (verdict.kind, verdict.culprits) == ("comm_init", (culprit,))
    assert any(script.partition("/")[2] in line for line in verdict.evidence)


def test_a_skip_among_calls_that_are_stored_folded(launcher, tmp_path):
    with hanging(launcher, "meetings/many_groups.py", tmp_path, 1):
        verdict = report_saying(tmp_path, "different groups in their call #50").verdict

    assert (verdict.kind, verdict.culprits) == ("comm_init", (1,))
    assert all("many_groups.py:10" in row[-1] for row in verdict.table)
    assert pytracer.load(tmp_path).ranks[2].named("new_groups")

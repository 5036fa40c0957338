"""Which spools another job's collector may clear."""

import os
import subprocess
import time

import pytest

from pytracer.collector import spool as spools
from pytracer.collector.spool import Spool, spool_prefix


@pytest.fixture
def spool(tmp_path, monkeypatch):
    monkeypatch.setattr(spools, "BASES", (tmp_path,))
    (path := tmp_path / f"{spool_prefix()}job").mkdir()
    return path


def abandoned():
    claimed = list(Spool.abandoned())
    for spool in claimed:
        spool.release()
    return [spool.path for spool in claimed]


def ended_pid():
    with subprocess.Popen(["true"]) as process:
        process.wait(60)
    return process.pid


def test_an_empty_spool_is_left_to_its_maker_for_a_while(spool):
    assert abandoned() == []

    os.utime(spool, (time.time() - 60,) * 2)

    assert abandoned() == [spool]


def test_a_spool_is_left_alone_while_any_of_its_processes_lives(spool):
    (spool / f"{ended_pid()}-{time.time_ns()}.ring").touch()
    assert abandoned() == [spool]

    (spool / f"{os.getpid()}-{time.time_ns()}.ring").touch()

    assert abandoned() == []


@pytest.mark.parametrize("name", [f"{os.getpid()}-1.ring", "no-pid.ring"], ids=["reused", "odd"])
def test_a_ring_that_no_living_process_made_does_not_keep_a_spool(spool, name):
    (spool / name).touch()

    assert abandoned() == [spool]

"""Traces that a release wrote must open, whole, for ever. Add archives; never change one."""

from pathlib import Path

import pytest

import pytracer
from pytracer.trace.schema import FORMAT_VERSION
from support.recorded import unpack

STORED = Path(__file__).with_name("stored")


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    return unpack(STORED / f"format-{request.param}.tar.xz", tmp_path)


def test_every_call_and_event_is_read(stored):
    trace = pytracer.load(stored / "whole")

    rows = [row for row in trace.collectives.to_pylist() if row["rank"] == 2]
    assert [(row["group"], row["seq"], row["op"], row["bytes"], row["step"]) for row in rows] == [
        ("0", 1, "all_reduce", 400, 1),
        ("0", 2, "all_reduce", 404, 1),
        ("0", 3, "all_reduce", 408, 1),
        ("0", 4, "all_to_all", 36, 2),
        ("pair", 1, "recv", 64, 2),
        ("0", 5, "all_reduce", 32, 2),
    ]
    assert rows[3]["splits"] == [3, 3, 3, 1, 2, 3]
    assert (rows[4]["peer"], rows[4]["tag"], rows[4]["stack"]) == (0, 7, "train.py:21 in main")
    assert rows[5]["error"].startswith("Timed out")
    assert trace.ranks[2].ending.text == "RuntimeError: timed out"
    assert not trace.problems


@pytest.mark.parametrize(("name", "culprit", "seq"), [("whole", 1, 5), ("trimmed", 2, 7001)])
def test_the_verdict_stays(stored, name, culprit, seq):
    verdict = pytracer.analyze(stored / name).verdict

    assert (verdict.kind, verdict.culprits, verdict.seq) == ("mismatch", (culprit,), seq)

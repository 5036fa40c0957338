import numpy as np
import pytest

import pytracer
from pytracer.collector.trace_file import TraceFile
from pytracer.trace.calls import Call, Calls
from pytracer.trace.history import History
from pytracer.trace.process import Event
from pytracer.trace.read import read_file
from pytracer.trace.schema import ROW
from pytracer.trace.signatures import signatures
from pytracer.trace.vocabulary import Dtype, Op
from support.synthetic import Rank

CAP = 250_000
LENGTH = 20_000


def write_job(directory, sizes, wrong_at=None):
    """Four ranks that flush at different moments, so that each drops other rows."""
    largest = 0
    for index in range(4):
        rank = Rank(index, 4)
        rank.call()
        rows = np.zeros(LENGTH, ROW)
        for name in ROW.names:
            rows[name] = rank.process().calls()[name][0]
        rows["call"] = rows["seq"] = np.arange(1, LENGTH + 1)
        rows["count_in"] = sizes
        if wrong_at and index == 2:
            rows["count_in"][wrong_at - 1] = 777
        file = TraceFile(directory, rank.header, CAP)
        rank.exit()
        file.append(None, rank.events)
        for part in np.array_split(rows, 60 + 7 * index):
            file.append(Calls(part), [])
            own = directory.glob(f"*-{rank.header.pid}-*")
            largest = max(largest, sum(path.stat().st_size for path in own))
    return largest


REPEATING = 1000 + np.arange(LENGTH) % 37
NEVER_REPEATING = np.random.default_rng(1).integers(1000, 10**9, LENGTH)


@pytest.mark.parametrize("sizes", [REPEATING, NEVER_REPEATING], ids=["repeating", "random"])
def test_a_long_healthy_job_stays_under_the_cap_with_its_start_and_end(tmp_path, sizes):
    assert write_job(tmp_path, sizes) <= CAP

    report = pytracer.analyze(tmp_path)
    assert report.verdict.kind == "healthy"
    assert "dropped" in str(report)
    seqs = pytracer.load(tmp_path).ranks[0].calls()["seq"].tolist()
    assert seqs[:50] == list(range(1, 51))
    assert seqs[-500:] == list(range(LENGTH - 499, LENGTH + 1))


@pytest.mark.parametrize("position", [3, 256, 257, 7001, 18_900, 19_400, LENGTH])
def test_a_first_divergence_outlives_the_rows_around_it(tmp_path, position):
    write_job(tmp_path, REPEATING, wrong_at=position)

    report = pytracer.analyze(tmp_path)
    verdict = report.verdict
    assert (verdict.kind, verdict.culprits, verdict.seq) == ("mismatch", (2,), position)
    assert "777 x float32" in str(report) and "train.py:10" in str(report)
    assert f"agreed up to #{position - 1}" in str(report)


def test_when_even_the_calls_do_not_fit_digests_give_the_culprit_and_a_range(tmp_path):
    write_job(tmp_path, NEVER_REPEATING, wrong_at=7001)

    verdict = pytracer.analyze(tmp_path).verdict
    assert (verdict.kind, verdict.culprits) == ("mismatch", (2,))
    assert "between collectives #6913 and #7168" in verdict.summary


def test_spans_with_unique_names_stay_under_the_cap_and_keep_the_latest_names(tmp_path):
    file = TraceFile(tmp_path, Rank(0, 1).header, CAP)
    for first in range(1, LENGTH, 50):
        ids = range(first, first + 50)
        names = [Event("label", 1, {"id": id_, "text": f"batch {id_:>100}"}) for id_ in ids]
        file.append(Calls.of(Call(call=id_, op=Op.SPAN, label=id_) for id_ in ids), names)

        assert file.path.stat().st_size <= CAP
    process = read_file(file.path).process
    assert all(map(process.label, process.calls(())["label"].tolist()))


def test_digests_are_those_of_format_1():
    calls = Calls.of(
        [
            Call(seq=1, op=Op.ALL_REDUCE, count_in=5, dtype=Dtype.FLOAT32, label=9),
            Call(seq=2, op=Op.ALL_GATHER, count_out=7, splits=(3, 4)),
        ]
    )

    _, digests = History(0).running_digests(calls["seq"], signatures(calls))

    assert digests.tolist() == [7258486490480589869, -4390406161540175374]


@pytest.mark.parametrize("hook", ["native"])
def test_the_setting_caps_a_real_job(run_ranks):
    outcome = run_ranks("capture/back_to_back.py", 20_000, ranks=1, env={"PYTRACER_MAX_MB": 1})

    assert sum(path.stat().st_size for path in outcome.directory.glob("*.arrow")) <= 1_000_000
    assert outcome.calls(0)[-1]["seq"] == 20_000

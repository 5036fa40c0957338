"""Short files are surveyed while their events are read. That changes no verdict."""

import pytest

import pytracer
from pytracer.analysis.model import Job
from pytracer.ingest.inputs import Inputs
from pytracer.ingest.sources import load_attempts
from support.large_job import write_large_job
from support.paced_job import PacedJob
from support.recorded import TRACED_JOBS
from support.synthetic import hanging_mismatch, write

BUDGET = "pytracer.trace.files._SURVEY_BYTES"


def loaded(directory):
    (trace,) = load_attempts(Inputs([directory], surveys=True))
    return trace


def surveyed(trace):
    return [rank for rank, process in trace.ranks.items() if process.storage.survey]


def assert_any_budget_gives_one_report(directory, monkeypatch):
    usual = pytracer.analyze(directory)
    for budget in (0, 1):  # for no file, and for the first
        monkeypatch.setattr(BUDGET, budget)
        assert str(pytracer.analyze(directory)) == str(usual)
    return usual


@pytest.mark.parametrize("job", TRACED_JOBS)
def test_a_real_job_gets_the_verdict_of_a_second_read(recorded_jobs, monkeypatch, job):
    assert_any_budget_gives_one_report(recorded_jobs / job, monkeypatch)


@pytest.mark.parametrize("seed", range(3))
def test_so_does_a_straggler_among_more_calls_than_are_sampled(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("pytracer.analysis.model.timing.samples._MOST_SAMPLES", 64)
    write(tmp_path, PacedJob(4, seed).train(200, extra={seed: 40}, noise=0.1).end())

    (found,) = assert_any_budget_gives_one_report(tmp_path, monkeypatch).findings

    assert (found.kind, found.culprits) == ("straggler", (seed,))


def test_aligning_reads_no_file_again_and_lets_go_of_the_surveys(tmp_path):
    paths = write(tmp_path, hanging_mismatch())
    trace = loaded(tmp_path)
    for path in paths:
        path.unlink()

    assert [state.waits[-1].call.count_in for state in Job(trace).ranks.values()] == [8, 8, 16, 8]
    assert surveyed(trace) == []


def test_the_surveys_keep_to_their_budget(tmp_path, monkeypatch):
    write_large_job(tmp_path, 40, 2000, culprit=3)
    monkeypatch.setattr(BUDGET, 500_000)

    # Each takes 24 bytes a call or more, and every thread may begin one before the budget is spent.
    assert 5 <= len(surveyed(loaded(tmp_path))) <= 11 + 9


def test_a_file_that_is_cut_off_is_not_surveyed_past_its_last_whole_batch(tmp_path):
    write_large_job(tmp_path, 4, 200, culprit=3)
    (path,) = tmp_path.glob("rank1-*")
    path.write_bytes(path.read_bytes()[:-3000])

    assert surveyed(loaded(tmp_path)) == [0, 2, 3]

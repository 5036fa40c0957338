"""A live verdict keeps what earlier rounds have read, and is the one that a fresh start gives."""

import os
import random

import psutil
import pytest

from pytracer.analysis.model.calls import alignment
from pytracer.collector.live.analyst import Analyst
from pytracer.collector.live.verdict import Rounds
from pytracer.collector.trace_file import TraceFile
from pytracer.ingest.sources import load_attempts
from pytracer.trace.process import Event
from support.large_analysis import question_about
from support.long_job import collect
from support.processes import analysts_of, wait_until
from support.recorded import TRACED_JOBS
from support.synthetic import hanging_mismatch, world

SECOND = 10**9


@pytest.fixture
def passes(monkeypatch):
    """An entry for each time that the ranks' calls are read."""
    made, surveys_of = [], alignment.surveys_of
    monkeypatch.setattr(alignment, "surveys_of", lambda *a: made.append(a) or surveys_of(*a))
    return made


def checked_round(rounds, directory, passes):
    """The report, and whether it took fewer passes than a fresh start."""
    passes.clear()
    kept = rounds.report(**question_about(directory))
    own_passes = len(passes)
    fresh = Rounds().report(**question_about(directory))
    assert not any(finding.internal_error for finding in kept.report.findings), kept.report
    assert (kept.report.to_dict(), str(kept.report)) == (fresh.report.to_dict(), str(fresh.report))
    return kept.report, own_passes < len(passes) - own_passes


def test_real_jobs_get_the_same_verdicts_as_their_events_come_in(recorded_jobs, tmp_path, passes):
    spared = changed = 0
    for name in TRACED_JOBS:
        processes = [p for p in load_attempts([recorded_jobs / name])[-1].processes if p.sees.life]
        times = sorted({event.time_ns for process in processes for event in process.events})
        last = times[len(times) // 2 :]
        moments = sorted({*random.Random(name).sample(last, min(len(last), 3)), *times[-1:]})
        files = {process: TraceFile(tmp_path / name, process.header) for process in processes}
        rounds, since, before = Rounds(), 0, None
        for moment in moments:
            for process, file in files.items():
                events = [event for event in process.events if since < event.time_ns <= moment]
                file.append(None if since else process.calls(), events)
            report, is_spared = checked_round(rounds, tmp_path / name, passes)
            spared += is_spared
            changed += is_spared and report.verdict.summary != before.verdict.summary
            since, before = moment, report

    assert spared > len(TRACED_JOBS) and changed > 10


@pytest.mark.parametrize("seed", range(4))
def test_so_does_a_job_that_stalls_and_goes_on(tmp_path, short_files, passes, seed):
    chance, rounds = random.Random(seed), Rounds()
    ranks = world(4, run="long")
    files = [TraceFile(tmp_path, rank.header) for rank in ranks]
    written = [(0, 0)] * len(ranks)
    odd, wrong_in = chance.choice(ranks), chance.randrange(5)

    def next_round():
        for rank, file in zip(ranks, files, strict=True):
            calls, events = written[rank.rank]
            all_calls = rank.process().calls()
            file.append(all_calls.between(calls, len(all_calls)), rank.events[events:])
            written[rank.rank] = len(rank.calls), len(rank.events)
        return checked_round(rounds, tmp_path, passes)

    for stretch in range(5):
        length = chance.randrange(1, 600)
        for rank in ranks:
            rank.call(count=9 if rank is odd and stretch == wrong_in else 8)
            for _ in range(length):
                rank.call(line=11)
        assert not next_round()[1]
        for rank in ranks:
            rank.pass_time(60)
        report, is_spared = next_round()

        assert is_spared
        assert report.verdict.culprits == ((odd.rank,) if stretch >= wrong_in else ())
    assert any(tmp_path.glob("past*"))


def test_files_may_come_go_and_be_cut_off_between_rounds(tmp_path, passes):
    ranks, rounds = hanging_mismatch(), Rounds()
    files = [collect(tmp_path, rank.process(), 10) for rank in ranks[:3]]
    checked_round(rounds, tmp_path, passes)

    files.append(collect(tmp_path, ranks[3].process(), 10))
    assert not checked_round(rounds, tmp_path, passes)[1]

    with files[0].path.open("ab") as half_written:
        half_written.write(b"\xff\xff\xff\xff\x40")
    assert "cut off" in str(checked_round(rounds, tmp_path, passes)[0])

    files[0].append(None, [Event("alive", ranks[0].now + SECOND, {})])
    assert "cut off" not in str(checked_round(rounds, tmp_path, passes)[0])

    files[2].path.unlink()
    assert checked_round(rounds, tmp_path, passes)[0].verdict.kind != "mismatch"


@pytest.fixture
def ask(tmp_path):
    for rank in hanging_mismatch():
        collect(tmp_path, rank.process(), 10)
    analyst = Analyst()
    yield lambda seconds=60: analyst.verdict(question_about(tmp_path), seconds)
    analyst.dismiss()
    wait_until(lambda: not analysts_of(os.getpid()), "its end")


def test_one_child_answers_every_round_and_is_replaced_if_it_dies(ask):
    first = ask()
    (child,) = analysts_of(os.getpid())
    assert ask() == first and analysts_of(os.getpid()) == [child]

    child.kill()
    wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE and child.num_threads() == 1)

    assert ask() == first and first["brief"]["culprits"] == "2"


def test_a_late_answer_is_not_taken_for_the_next(ask):
    assert ask(seconds=0) is None
    assert ask()["kind"] == "mismatch"

"""Slow, not stuck: stragglers, clock offsets and bandwidth."""

import re
from dataclasses import replace

import pytest
from msgspec import structs

import pytracer
from pytracer.analysis.model.timing import samples
from pytracer.analysis.model.timing.clocks import estimate_clocks
from pytracer.api import diagnose_trace
from pytracer.report.anonymous import Aliases
from pytracer.report.page.content import gather
from pytracer.trace.trace import Trace
from pytracer.trace.vocabulary import Flag, Op
from support.paced_job import TRANSFER_NS, PacedJob
from support.processes import JOBS
from support.spoiling import on_another_clock
from support.synthetic import MILLISECOND, report_of

MINUTE = 60 * 10**9
SKEW = {1: 3 * MINUTE, 2: -7 * MINUTE, 3: 4 * MILLISECOND}


def stragglers(report):
    assert report.verdict.kind == "healthy", report
    return [finding for finding in report.findings if finding.kind == "straggler"]


def named(job):
    return sorted(rank for found in stragglers(report_of(job.end())) for rank in found.culprits)


def diagnosis_of(job):
    return diagnose_trace(Trace([rank.process() for rank in job.end()]))


def clocks_of(job):
    analysed = diagnosis_of(job).job
    return estimate_clocks(analysed.trace.ranks, analysed.samples)


@pytest.fixture(scope="module")
def real_slow_job(launcher, tmp_path_factory):
    return launcher.run("slow_rank.py", tmp_path_factory.mktemp("slow"), 2)


def test_a_real_slow_rank_is_named_when_a_clock_is_minutes_off(real_slow_job):
    first, second, *rest = pytracer.load(real_slow_job.directory).ranks.values()

    diagnosis = diagnose_trace(Trace([first, on_another_clock(second, 5 * MINUTE, "far"), *rest]))

    assert [found.culprits for found in stragglers(diagnosis.report)] == [(2,)]
    [far] = (clock.offset for clock in gather(diagnosis, Aliases()).clocks if clock.host == "far")
    assert abs(far.ahead_ns - 5 * MINUTE) <= far.uncertainty_ns < 1000 * MILLISECOND


def test_a_real_slow_rank_is_named_with_the_line_that_it_comes_late_from(real_slow_job):
    report = real_slow_job.report()

    [found] = stragglers(report)
    line = (JOBS / "slow_rank.py").read_text().splitlines().index("    loss.backward()") + 1
    assert (found.culprits, report.exit_code) == ((2,), 0)
    assert f"slow_rank.py:{line} " in " ".join(found.evidence)


def test_a_real_balanced_job_names_nobody(launcher, tmp_path):
    assert stragglers(launcher.run("slow_rank.py", tmp_path, -1).report()) == []


@pytest.mark.parametrize("ahead_ns", [None, SKEW])
def test_the_time_lost_is_measured_whatever_the_clocks_say(ahead_ns):
    job = PacedJob(8, ahead_ns=ahead_ns).train(50, extra={5: 40})

    [found] = stragglers(report_of(job.end()))

    assert found.culprits == (5,)
    assert "2.0 s lost" in found.summary
    assert "train.py:20 in main" in " ".join(found.evidence)
    assert "It runs on node2." in found.evidence
    assert "Once it has come, the collective takes about 2.0 ms." in found.evidence


def test_clocks_that_are_minutes_apart_are_reported_and_accuse_nobody():
    [found] = report_of(PacedJob(8, ahead_ns=SKEW).train(10).end()).findings

    assert (found.kind, found.culprits, found.suspects) == ("warning", (), ())
    assert "node2 (ranks 4-5) is 420.000 s behind that of node0" in found.summary
    [other] = found.evidence  # node3 is off by only 4 ms
    assert "node1 (ranks 2-3) is 180.000 s ahead" in other


def test_a_rank_that_is_seconds_late_is_not_taken_for_a_clock_offset():
    report = report_of(PacedJob(4).train(10, extra={3: 5000}).end())

    assert [finding.kind for finding in report.findings] == ["straggler"]


@pytest.mark.parametrize("slow", [63, 64, 129])
def test_a_slow_rank_is_named_among_more_than_are_read_at_a_time(slow):
    assert named(PacedJob(130).train(20, extra={slow: 40})) == [slow]


def test_a_loss_of_under_a_quarter_second_in_all_names_nobody():
    assert named(PacedJob(4).train(20, extra={2: 10})) == []
    assert named(PacedJob(4).train(40, extra={2: 10})) == [2]


@pytest.mark.parametrize("size", [2, 3, 8])
def test_noise_names_nobody(size):
    for seed in range(40):
        job = PacedJob(size, seed, ahead_ns=SKEW).train(5 + seed, noise=0.1 + seed % 4 * 0.3)
        assert named(job) == [], seed


@pytest.mark.parametrize(("size", "slow"), [(2, [0]), (4, [2, 3]), (16, [1, 9, 10])])
def test_all_slow_ranks_are_named_and_no_other(size, slow):
    for seed in range(5):
        assert named(PacedJob(size, seed).train(30, extra=dict.fromkeys(slow, 15))) == slow


def test_one_long_pause_is_no_straggler_and_hides_none():
    for extra, expected in (({}, []), ({3: 10}, [3])):
        job = PacedJob(4).train(20, extra=extra)
        job.work(1, extra={0: 60_000})
        assert named(job.train(20, extra=extra)) == expected


def test_a_rank_that_is_late_because_it_waited_in_another_group_is_not_named():
    job = PacedJob(8)
    pairs = {f"tp{first}": [first, first + 1] for first in range(0, 8, 2)}
    replicas = {"dp0": [0, 2, 4, 6], "dp1": [1, 3, 5, 7]}
    for rank in job.ranks:
        for name, members in {**pairs, **replicas}.items():
            rank.join(name, members)
    for _ in range(30):
        for groups, extra in ((pairs, {5: 30}), (replicas, {})):
            job.work(10, extra=extra)
            for name, members in groups.items():
                job.meet(members, name)

    assert named(job) == [5]


def test_the_site_is_the_call_after_the_extra_work_even_if_nobody_waits_there():
    job = PacedJob(4)
    for _ in range(20):
        job.work(5, extra={1: 30})
        for rank in job.ranks:
            rank.call(Op.BROADCAST, peer=0, line=11)
        job.work(50)
        job.meet(line=12)

    [found] = stragglers(report_of(job.end()))

    assert "at broadcast, from train.py:11" in " ".join(found.evidence)


def test_a_late_async_call_that_holds_nobody_up_is_no_straggler():
    job = PacedJob(4)
    for _ in range(30):
        for rank in job.ranks:
            start = rank.now
            rank.now += (30 if rank.rank == 1 else 5) * MILLISECOND
            index = rank.issue(flags=Flag.WATCHED | Flag.ASYNC)
            rank.now = start + 50 * MILLISECOND
            waited = {"wait_began_ns": rank.now, "wait_ended_ns": rank.now}
            rank.update(index, done_ns=start + 32 * MILLISECOND, **waited)

    assert named(job) == []


def test_on_an_accelerator_the_device_times_decide():
    job = PacedJob(4).train(20, extra={2: 20})
    for rank in job.ranks:
        for index, call in enumerate(rank.calls):
            if call.op == Op.ALL_REDUCE:
                queued = rank.header.started_ns + index
                rank.calls[index] = structs.replace(
                    call,
                    flags=Flag.DEVICE_TIMED,
                    device_began_ns=call.issued_ns,
                    device_ended_ns=call.done_ns,
                    issued_ns=queued,
                    returned_ns=queued,
                    wait_began_ns=0,
                    wait_ended_ns=0,
                    done_ns=0,
                )

    assert named(job) == [2]


def test_sampling_finds_one_slow_collective_in_a_hundred(monkeypatch):
    monkeypatch.setattr(samples, "_MOST_SAMPLES", 64)
    job = PacedJob(4)
    for index in range(2000):
        job.work(1, extra={0: 200} if index % 100 == 50 else None)
        job.meet()

    [found] = stragglers(report_of(job.end()))

    assert found.culprits == (0,)
    assert float(re.search(r"([\d.]+) s lost", found.summary)[1]) == pytest.approx(4, rel=0.25)
    assert "sampled from 2,000" in found.evidence[0]


@pytest.mark.parametrize("seed", range(5))
def test_each_clock_offset_is_found_within_its_uncertainty(seed):
    clocks = clocks_of(PacedJob(8, seed, ahead_ns=SKEW).train(20, extra={3: 25}))

    assert [clock.ranks for clock in clocks] == [(0, 1), (2, 3), (4, 5), (6, 7)]
    for host, clock in enumerate(clocks):
        error = abs(clock.offset.ahead_ns - SKEW.get(host, 0))
        assert error <= min(clock.offset.uncertainty_ns, 50_000)
        assert (clock.offset.uncertainty_ns > 0) == (host > 0)


def test_nodes_that_share_a_host_name_still_get_their_own_clocks():
    job = PacedJob(4, ahead_ns=SKEW).train(5)
    for rank in job.ranks:
        rank.header = replace(rank.header, host="localhost")

    assert [round(clock.offset.ahead_ns / MINUTE) for clock in clocks_of(job)] == [0, 3]


def test_a_clock_that_no_collective_ties_to_the_rest_is_unknown():
    assert [clock.offset is None for clock in clocks_of(PacedJob(4))] == [False, True]


def test_bandwidth_leaves_out_the_wait_for_the_slow_rank():
    job = PacedJob(4, ahead_ns=SKEW).train(10, extra={1: 100})
    job.meet(op=Op.BROADCAST, count=250_000, peer=0)

    rates = {(r.op, r.largest_bytes): r for r in gather(diagnosis_of(job), Aliases()).rates}

    expected = pytest.approx(1e6 / (TRANSFER_NS / 1e9), rel=0.05)
    reduce, broadcast = rates[Op.ALL_REDUCE, 10**6], rates[Op.BROADCAST, 10**6]
    assert (len(rates), reduce.calls, reduce.members) == (3, 10, 4)
    assert (reduce.bytes_per_second, broadcast.bus_bytes_per_second) == (expected, expected)
    assert reduce.bus_bytes_per_second == pytest.approx(1.5 * reduce.bytes_per_second)

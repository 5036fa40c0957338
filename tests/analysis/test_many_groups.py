"""Jobs with several groups for each rank, whose new_group calls the collector folds."""

import random

import pytest

import pytracer
from pytracer.analysis.model.processes.groups_made import GroupsMade
from pytracer.collector.trace_file import TraceFile
from pytracer.common.ranges import fold
from pytracer.trace.process import Event
from pytracer.trace.read import read_file
from support.gpu_job import megatron_groups
from support.synthetic import EPOCH, Rank, report_of

SIZE = 32


def makes(number, groups, size=SIZE):
    """Makes these groups, and then waits in one that has all ranks."""
    rank = Rank(number, size)
    for state in ("began", "ended"):
        rank.event("phase", name="init_process_group", state=state)
    for ordinal, (site, members) in enumerate([*groups, (999, range(size))], 1):
        rank.now += 1000
        call = {"ordinal": ordinal, "ranks": fold(members), "local": False, "site": site}
        rank.event("phase", name="new_group", state="began", **call)
        if ordinal <= len(groups):
            rank.join(str(ordinal), members)
            rank.event("phase", name="new_group", state="ended")
    rank.pass_time(600)
    return rank


def saved(directory, rank, chance, **options):
    file = TraceFile(directory, rank.header, **options)
    cuts = sorted(chance.choices(range(len(rank.events)), k=chance.randrange(4)))
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        file.append(None, rank.events[start:end])
    return file.path


@pytest.mark.parametrize("seed", range(8))
def test_every_call_can_be_read_back(tmp_path, seed):
    chance = random.Random(seed)
    groups = megatron_groups(256, chance.choice([2, 8]), chance.choice([2, 8]))
    for _ in range(20):  # irregular ones, and members that are not in order
        odd = chance.randrange(1, 120), chance.sample(range(256), chance.randrange(1, 4))
        groups.insert(chance.randrange(len(groups)), odd)
    rank = makes(chance.randrange(256), groups, 256)

    process = read_file(saved(tmp_path, rank, chance)).process

    made = GroupsMade(process)
    calls = [made.at(ordinal) for ordinal in range(1, made.count)]
    assert [(call.site, call.ranks) for call in calls] == [(s, fold(m)) for s, m in groups]
    assert (made.codes(made.count) == GroupsMade(rank.process()).codes(made.count)).all()
    assert len(process.events) < len(rank.events) / 4


@pytest.mark.parametrize("seed", range(10))
def test_the_verdict_is_that_of_the_calls_in_full(tmp_path, seed):
    chance, groups = random.Random(seed), megatron_groups(SIZE, 2, 2)
    culprit, wrong = chance.randrange(SIZE), list(groups)
    slipped = wrong.pop(chance.randrange(len(wrong)))
    if seed % 2:
        wrong[chance.randrange(len(wrong)) : 0] = [slipped, slipped]
    ranks = [makes(number, wrong if number == culprit else groups) for number in range(SIZE)]
    for rank in ranks:
        saved(tmp_path, rank, chance)

    verdict = pytracer.analyze(tmp_path).verdict

    assert (verdict.kind, verdict.culprits) == ("comm_init", (culprit,))
    assert verdict == report_of(ranks).verdict


def test_calls_that_the_disk_cap_dropped_accuse_nobody(tmp_path):
    chance = random.Random(0)
    groups = [(1, sorted(chance.sample(range(4), chance.randrange(1, 4)))) for _ in range(600)]
    ranks = [makes(number, groups, 4) for number in range(4)]
    ranks[3].events.insert(0, Event("process", EPOCH, {"command": ["python"] * 200}))
    for rank in ranks:
        saved(tmp_path, rank, chance, cap=250_000)
    kept = [GroupsMade(process).codes(600) for process in pytracer.load(tmp_path).ranks.values()]
    assert len({int((codes != 0).sum()) for codes in kept} - {600}) > 1

    verdict = pytracer.analyze(tmp_path).verdict

    assert verdict.summary == "Ranks 0-3 wait in new_group #601; the calls on record agree."


def test_the_groups_of_an_earlier_world_do_not_count(tmp_path):
    rank = makes(0, [(1, [number]) for number in range(1, 20)])
    rank.events += [event.later(10**12) for event in makes(0, [(2, [5])] * 8).events]

    made = GroupsMade(read_file(saved(tmp_path, rank, random.Random(2))).process)

    assert [call and call.ranks for call in map(made.at, range(8, 12))] == ["5", "0-31", None, None]

"""Seeded properties, on the traces of real jobs: clocks and damage never move the blame."""

import random
import shutil

import pytest

import pytracer
from pytracer.analysis import engine
from pytracer.analysis.rules import FALLBACKS, RULES
from pytracer.trace.write import write_process
from support.recorded import TRACED_JOBS
from support.spoiling import DAMAGE, VISIBLE_DAMAGE, on_another_clock

each_job = pytest.mark.parametrize("job", TRACED_JOBS)
HOSTS = ("n0", "n1", "n2")


def spread_over_hosts(processes, rng):
    """Each rank goes to any host. Its launcher stays behind."""
    hosts = {p.header.pid: rng.choice(HOSTS) for p in processes if p.rank is not None}
    if any(p.rank is None and p.last("snapshot") for p in processes) or not hosts:
        return dict.fromkeys(processes, "n0")  # a family is seen only on one host
    return {process: hosts.get(process.header.pid, "n0") for process in processes}


@each_job
def test_no_clock_changes_the_culprits(recorded_jobs, tmp_path, job):
    rng, processes = random.Random(job), pytracer.load(recorded_jobs / job).processes
    accused = set(pytracer.analyze(recorded_jobs / job).verdict.culprits)

    def outcome(hosts, ahead_ns):
        for number, (process, host) in enumerate(hosts.items()):
            moved = on_another_clock(process, ahead_ns.get(host, 0), host)
            write_process(tmp_path / f"{number}.arrow", moved)
        verdict = pytracer.analyze(tmp_path).verdict
        return verdict.kind, verdict.culprits

    for _ in range(3):
        hosts = spread_over_hosts(processes, rng)
        shifts = {h: rng.choice([-1, 1]) * int(3600e9 / 4 ** rng.randrange(8)) for h in HOSTS}

        kind, culprits = outcome(hosts, {})

        assert outcome(hosts, shifts) == (kind, culprits), shifts
        assert set(culprits) <= accused


@each_job
def test_damage_makes_no_culprit_no_fault_and_no_health(recorded_jobs, tmp_path, job):
    rng, whole = random.Random(job), pytracer.analyze(recorded_jobs / job)
    for number, damage in enumerate(DAMAGE * 2):
        files = sorted(shutil.copytree(recorded_jobs / job, tmp_path / str(number)).iterdir())
        damaged = rng.sample(files, min(len(files), rng.choice([1, 1, 2])))
        for path in damaged:
            damage(path, rng)

        try:
            report = pytracer.analyze(files[0].parent)
        except pytracer.PytracerError:
            assert len(damaged) == len(files)
            continue

        what = f"{damage.__name__} of {damaged}:\n{report}"
        assert set(report.verdict.culprits) <= set(whole.verdict.culprits), what
        assert whole.exit_code != 0 or report.exit_code != 1, what
        assert not any(finding.internal_error for finding in report.findings), what
        if damage in VISIBLE_DAMAGE:
            assert report.exit_code != 0, what
            assert all(path.name in str(report.to_dict()) for path in damaged), what


@pytest.mark.parametrize("rule", [rule.id for rule in RULES])
def test_a_rule_that_raises_is_reported_and_accuses_nobody_new(recorded_jobs, monkeypatch, rule):
    jobs = [recorded_jobs / job for job in random.Random(rule).sample(TRACED_JOBS, 8)]
    accused = [set(pytracer.analyze(job).verdict.culprits) for job in jobs]
    broken = [own._replace(check=lambda job: 1 / 0) if own.id == rule else own for own in RULES]
    monkeypatch.setattr(engine, "RULES", broken)

    for job, before in zip(jobs, accused, strict=True):
        report = pytracer.analyze(job)

        assert set(report.verdict.culprits) <= before and report.exit_code != 0, report
        assert any(rule in finding.summary for finding in report.findings)


def test_a_fallback_that_raises_matters_only_without_a_fault(recorded_jobs, monkeypatch):
    before = {job: pytracer.analyze(recorded_jobs / job) for job in TRACED_JOBS}
    faulty = [job for job, report in before.items() if report.exit_code == 1][:4]
    others = [job for job, report in before.items() if report.exit_code != 1][:4]
    broken = [FALLBACKS[0]._replace(check=lambda job: 1 / 0), *FALLBACKS[1:]]
    monkeypatch.setattr(engine, "FALLBACKS", broken)

    assert faulty and others
    for job in faulty:
        assert pytracer.analyze(recorded_jobs / job) == before[job]
    for job in others:
        report = pytracer.analyze(recorded_jobs / job)

        assert report.exit_code == 3 and any(own.internal_error for own in report.findings)

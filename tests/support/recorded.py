"""The inputs whose whole verdicts are on record: traces of real jobs, dumps and logs."""

import contextlib
import json
import os
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import pytracer

TESTS = Path(__file__).parent.parent
RECORDED = TESTS / "analysis/recorded"
with tarfile.open(RECORDED / "jobs.tar.xz") as _archive:
    JOB_NAMES = [member.name for member in _archive if member.isdir()]
TRACED_JOBS = [name for name in JOB_NAMES if not name.startswith(("dumps", "log-"))]
BASELINES = {"nccl-algo-differs": "demo", "slower-steps": "quick-steps"}


def unpack(path, directory):
    with tarfile.open(path) as archive:
        for member in (member for member in archive if member.isfile()):
            (directory / member.name).parent.mkdir(exist_ok=True)
            (directory / member.name).write_bytes(archive.extractfile(member).read())
    return directory


def verdicts(jobs):
    """By case: the report as JSON, and as text. `jobs` is where the archive was unpacked."""
    cases = [jobs / name for name in JOB_NAMES] + sorted(TESTS.glob("ingest/cases/*/job.log"))
    found = {}
    for case in cases:
        home = case if case.is_dir() else case.parent
        with contextlib.chdir(home):  # so that quotes name no directory
            baseline = jobs / BASELINES[home.name] if home.name in BASELINES else None
            report = pytracer.analyze(case.relative_to(home), baseline=baseline)
        found[home.name] = report.to_dict(), str(report)
    return found


def verdicts_in(language, jobs):
    with mock.patch.dict(os.environ, PYTRACER_LANG=language):
        return verdicts(jobs)


def as_files(english, chinese):
    def text(found):
        return "".join(f"== {name}\n{text}\n\n" for name, (_, text) in found.items())

    reports = {name: report for name, (report, _) in english.items()}
    return {
        "verdicts.json": json.dumps(reports, indent=1, ensure_ascii=False) + "\n",
        "verdicts.txt": text(english),
        "verdicts.zh.txt": text(chinese),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        jobs = unpack(RECORDED / "jobs.tar.xz", Path(scratch))
        for name, text in as_files(verdicts_in("en", jobs), verdicts_in("zh", jobs)).items():
            (RECORDED / name).write_text(text)

"""The inputs whose whole verdicts are on record: traces of real jobs, dumps and logs."""

import contextlib
import json
import tarfile
import tempfile
from pathlib import Path

import pytracer

TESTS = Path(__file__).parent.parent
RECORDED = TESTS / "analysis/recorded"
with tarfile.open(RECORDED / "jobs.tar.xz") as _archive:
    JOB_NAMES = [member.name for member in _archive if member.isdir()]
TRACED_JOBS = [name for name in JOB_NAMES if not name.startswith("dumps")]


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
            report = pytracer.analyze(case.relative_to(home))
        found[home.name] = report.to_dict(), str(report)
    return found


def as_files(found):
    reports = {name: report for name, (report, _) in found.items()}
    return {
        "verdicts.json": json.dumps(reports, indent=1, ensure_ascii=False) + "\n",
        "verdicts.txt": "".join(f"== {name}\n{text}\n\n" for name, (_, text) in found.items()),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in as_files(
            verdicts(unpack(RECORDED / "jobs.tar.xz", Path(scratch)))
        ).items():
            (RECORDED / name).write_text(text)

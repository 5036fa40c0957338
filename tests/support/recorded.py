"""The inputs whose whole verdicts are on record: traces of real jobs, dumps and logs."""

import tarfile
from pathlib import Path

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

"""The versions that a process is said to run."""

import json
import sys

import pytest

from support.processes import run

DESCRIBES_ITSELF = """
import json, mmap, os, sys
from pytracer.capture.process_facts import describe_process
files = [open(path, "rb") for path in sys.argv[1:]]
loaded = [mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) for file in files]
print(json.dumps(describe_process(os.getpid())["versions"]))
"""


def installed(prefix, version, library):
    packages = prefix / "site-packages"
    (packages / f"trl-{version}.dist-info").mkdir(parents=True)
    (packages / library).parent.mkdir(parents=True)
    (packages / library).write_text("code")
    return packages / library


@pytest.mark.parametrize(("loaded", "version"), [("ours", None), ("both", "2"), ("reversed", "2")])
def test_the_packages_beside_pytracer_are_not_the_jobs(tmp_path, loaded, version):
    ours = installed(tmp_path / "tools", "1", "pytracer/_native/libpytracer.so")
    theirs = installed(tmp_path / "job", "2", "trl/core.so")
    files = {"ours": [ours], "both": [ours, theirs], "reversed": [theirs, ours]}[loaded]

    done = run([sys.executable, "-c", DESCRIBES_ITSELF, *files])

    assert json.loads(done.stdout).get("trl") == version

"""`--ray`, on a real cluster of two nodes."""

import json
import shlex

import pyarrow.parquet as pq
import pytest

import pytracer
from support import frameworks
from support.long_job import write_job_that_was_slow_at_first
from support.networks import on_loopback_only
from support.processes import run
from support.stacks import PATIENCE, STACK_JOBS

pytestmark = pytest.mark.slow

# Loaded by every Python of the cluster. A worker notes its node once it opens a trace.
WITNESS = """
import os, sys

def note(event, args):
    if event == "open" and str(args[0]).endswith(".arrow") and "RAY_RAYLET_PID" in os.environ:
        os.close(os.open(f"{os.environ['SCRATCH']}/ran-on-{os.environ['RAY_RAYLET_PID']}", 65))

sys.addaudithook(note)
"""


def test_the_results_are_those_of_local_cores(tmp_path, offline_ray, short_files):
    write_job_that_was_slow_at_first(traces := tmp_path / "traces")
    (tmp_path / "sitecustomize.py").write_text(WITNESS)
    python = frameworks.ray() / "python"
    tool = f"{shlex.quote(str(python))} -m pytracer"
    commands = [
        f'{tool} analyze traces --json --ray "$CLUSTER" >report.json',
        f"{tool} export traces --format parquet -o calls.parquet --ray",
    ]
    env = {**offline_ray, "SCRATCH": tmp_path, "PYTHONPATH": tmp_path}

    driver = on_loopback_only([python, STACK_JOBS / "two_ray_nodes.py", *commands])
    done = run(driver, env, PATIENCE, cwd=tmp_path)

    assert "nodes that ran tasks: 2" in done.stdout, done.stdout + done.stderr
    local = pytracer.analyze(traces)
    assert [(f.kind, f.culprits) for f in local.findings] == [("straggler", (2,))]
    assert json.loads((tmp_path / "report.json").read_text()) == local.to_dict()
    assert pq.read_table(tmp_path / "calls.parquet") == pytracer.load(traces).collectives

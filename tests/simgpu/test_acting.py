"""`--abort-on` and `--on-verdict`, where hosts run ahead of their devices."""

import json

import pytest

pytestmark = pytest.mark.simgpu


def test_a_mismatch_reaches_the_command_and_ends_the_job(simulator, tmp_path):
    heard = tmp_path / "heard"
    env = {"PYTRACER_ABORT_ON": "mismatch", "PYTRACER_ON_VERDICT": f"cat >>{heard}"}

    with simulator.start(tmp_path, "size_mismatch", env=env) as job:
        job.wait_for(job.has_ended, lambda: "the job was not ended")

    assert job.process.returncode == 124
    (report,) = map(json.loads, heard.read_text().splitlines())
    assert (report["verdict"]["kind"], report["verdict"]["culprits"]) == ("mismatch", [2])

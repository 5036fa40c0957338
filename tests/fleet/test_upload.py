"""Nodes without a shared directory, and a real S3 server."""

import contextlib
import json
import os
import shutil
import signal
import sys

import psutil
import pytest

import pytracer
from support.hangs import flat, forked, marked_line, running
from support.object_store import ENVIRONMENT, URL, object_store
from support.processes import JOBS, descendants, run, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("native_hook")]
MISMATCH = "stalls/silent_mismatch.py"


@pytest.fixture
def store(tmp_path):
    with object_store(tmp_path / "server") as running_store:
        yield running_store


@pytest.fixture
def start(store, tmp_path):
    def on_node(host, ranks, script, *options, culprit=2, **env):
        env = {**ENVIRONMENT, "SCRATCH": tmp_path, "WORLD_SIZE": 3, **env}
        command, options = forked(ranks, script, culprit), ("--upload", URL, *options)
        return running(command, tmp_path / host, *options, env=env, prefix=store.on(host))

    return on_node


def verdict_at(store, tmp_path):
    for disk in tmp_path.glob("node?"):
        shutil.rmtree(disk)
    result = store.pytracer("analyze", URL, "--json")
    assert result.stderr == ""
    return json.loads(result.stdout)["verdict"]


def test_a_mismatch_across_nodes_is_named_live_and_after_the_disks_are_gone(store, start, tmp_path):
    options = "--abort-on", "mismatch", "--on-verdict", f"cat >>{tmp_path}/heard"

    with (
        start("node0", "0,1", MISMATCH, *options) as first,
        start("node1", "2", MISMATCH, *options) as second,
    ):
        assert (first.finish(), second.finish()) == (124, 124)

    assert (first.output + second.output).count(f"found a fault; traces are in {URL}") == 1
    heard = json.loads((tmp_path / "heard").read_text())["verdict"]
    for verdict in (heard, verdict_at(store, tmp_path)):
        assert (verdict["kind"], verdict["culprits"], verdict["hosts"]) == (
            "mismatch",
            [2],
            ["node1"],
        )
    assert "rank 2" in store.pytracer("watch", URL).stdout
    for command in (["view"], ["export", "--format", "parquet"]):
        assert store.pytracer(*command, URL, "-o", tmp_path / command[0]).returncode == 0
    assert marked_line(MISMATCH) in (tmp_path / "view").read_text()


def test_a_stall_is_named_live_and_survives_sigterm(store, start, tmp_path):
    script, options = "faults/sleeps.py", ("--stall-after", 3)

    with (
        start("node0", "0,1", script, *options) as first,
        start("node1", "2", script, *options) as second,
    ):
        wait_until(lambda: "HOST STALL: rank 2" in first.output + second.output, "the verdict")
        assert "waits for rank 2" in flat(store.pytracer("watch", URL, "--once").stdout)
        for job in (first, second):
            for process in descendants(job.process):
                if process.name() != "unshare":
                    with contextlib.suppress(psutil.Error):
                        process.send_signal(signal.SIGTERM)
        first.finish(), second.finish()

    verdict = verdict_at(store, tmp_path)
    assert (verdict["kind"], verdict["culprits"]) == ("host_stall", [2])
    assert "sleeps.py:13" in verdict["summary"]


def test_a_death_on_one_node_is_told_of_once(store, start, tmp_path):
    script, options = "faults/raises.py", ("--on-verdict", f"cat >>{tmp_path}/heard")

    with (
        start("node0", "0,1", script, *options) as first,
        start("node1", "2", script, *options) as second,
    ):
        assert (first.finish(), second.finish()) == (1, 1)

    heard = json.loads((tmp_path / "heard").read_text())["verdict"]
    for verdict in (heard, verdict_at(store, tmp_path)):
        assert (verdict["kind"], verdict["culprits"]) == ("rank_died", [2])


def test_old_calls_are_uploaded_in_pieces_and_read_when_needed(store, start, tmp_path):
    script = "stalls/long_then_hangs.py"

    with start("node0", "0,1,2", script, "--stall-after", 2, "--abort-after", 30) as job:
        assert job.finish() == 124

    assert list((tmp_path / "node0").glob("past*"))
    local = pytracer.load(tmp_path / "node0").collectives.num_rows
    verdict = verdict_at(store, tmp_path)
    assert (verdict["kind"], verdict["culprits"], verdict["seq"]) == ("mismatch", [2], 2004)
    count = f"import pytracer; print(pytracer.load({URL!r}).collectives.num_rows)"
    assert int(store.python(count).stdout) == local


@pytest.mark.parametrize("trouble", ["absent", "refusing", "silent"])
def test_a_store_in_trouble_costs_one_warning(store, start, tmp_path, trouble):
    env = {
        "absent": {"AWS_ENDPOINT_URL": "http://127.0.0.1:1"},
        "refusing": {"AWS_SECRET_ACCESS_KEY": "wrong"},
    }.get(trouble, {})
    if trouble == "silent":
        os.kill(store.server.pid, signal.SIGSTOP)

    with start("node0", "0,1,2", MISMATCH, **env) as job:
        job.wait_for("MISMATCH: rank 2")
        job.wait_for("cannot upload")
        (tmp_path / "stop").touch()

        assert job.finish() == 0
    assert job.output.count("pytracer: ") == 2
    assert pytracer.analyze(tmp_path / "node0").verdict.culprits == (2,)
    if env:
        result = store.pytracer("analyze", URL, **env)
        assert result.returncode == 2 and result.stderr.startswith(f"pytracer: cannot read {URL}")


def test_a_preloaded_job_uploads_too_and_plain_logs_are_read(store, tmp_path):
    env = {**ENVIRONMENT, "PYTRACER_UPLOAD": URL, "PYTRACER_DIR": tmp_path / "node0"}
    script = f"import pytracer.auto; exec(open({str(JOBS / 'capture/on_demand.py')!r}).read())"
    text = b"[rank3]: CUDA error: uncorrectable ECC error encountered"
    log = f"Store('s3://jobs/logs').put('a/out.log', {text})"

    assert run([*store.inside, sys.executable, "-c", script], env, input="3\n").returncode == 0
    store.python(f"from pytracer.common.store import Store; {log}")

    assert verdict_at(store, tmp_path)["kind"] == "healthy"
    assert "DEVICE FAULT: rank 3" in store.pytracer("analyze", "s3://jobs/logs/").stdout
    assert "no traces in" in store.pytracer("analyze", "s3://jobs/nothing").stderr

"""Commands under which no rank ever starts."""

import http.server
import socket
import sys
import threading

import pytest

import pytracer
from support.hangs import marked_line, report_saying, running
from support.processes import JOBS, started, wait_until
from support.slurm import slurm_cluster


class AlwaysPending(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"PENDING")

    def log_message(self, *_):
        pass


def test_a_submitter_that_polls_is_seen_between_its_requests(tmp_path):
    traces = tmp_path / "traces"
    with http.server.HTTPServer(("127.0.0.1", 0), AlwaysPending) as scheduler:
        threading.Thread(target=scheduler.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{scheduler.server_port}"
        command = [sys.executable, JOBS / "submitters/polls.py", f"http://{address}"]

        with running(command, traces, "--stall-after", 2) as job:
            job.wait_for("NEVER LAUNCHED")
        scheduler.shutdown()

    verdict = pytracer.analyze(traces).verdict
    assert (verdict.kind, verdict.culprits) == ("never_launched", ())
    assert "waits at polls.py:" in verdict.summary and f"on {address}" in verdict.summary


def test_a_slow_import_is_no_fault(tmp_path):
    traces = tmp_path / "traces"
    with socket.create_server(("127.0.0.1", 0)) as tracker:
        port = tracker.getsockname()[1]
        command = [sys.executable, JOBS / "submitters/imports_slowly.py", port, tmp_path]

        with running(command, traces, "--stall-after", 1):
            report = report_saying(traces, "is busy importing at heavy.py")

    assert report.verdict.kind == "inconclusive"


@pytest.mark.slow
def test_a_job_that_is_pending_on_real_slurm(tmp_path):
    script, traces = "submitters/runs_srun.py", tmp_path / "traces"
    command = [sys.executable, JOBS / script, "--nodes=2", "true"]
    occupier = ["srun", "--nodes=2", "sleep", "600"]

    with slurm_cluster() as cluster, started([*cluster.login, *occupier], cluster.env):
        wait_until(lambda: "RUNNING" in cluster.ask("squeue", "-h", "-o%T"), "the first job")
        options = {"env": cluster.env, "prefix": cluster.login}
        with running(command, traces, "--stall-after", 3, **options) as job:
            job.wait_for("NEVER LAUNCHED")
            assert "PENDING" in cluster.ask("squeue", "-h", "-o%T")
            verdict = report_saying(traces, "No rank").verdict

    assert verdict.kind == "never_launched"
    assert f"waits at {marked_line(script)} in <module> on the scheduler" in verdict.summary
    assert "squeue" in verdict.next_steps[0]


@pytest.mark.slow
def test_a_job_that_runs_on_other_slurm_nodes_is_not_called_pending(tmp_path):
    traces = tmp_path / "traces"

    with slurm_cluster() as cluster:
        options = {"env": cluster.env, "prefix": cluster.login}
        command = ["srun", "--nodes=2", "sh", "-c", "echo started; sleep 600"]
        with running(command, traces, "--stall-after", 5, **options) as job:
            job.wait_for("started")
            job.wait_for("no fault shows yet")
            assert report_saying(traces, "on other nodes").verdict.kind == "inconclusive"

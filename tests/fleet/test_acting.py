"""What `run` does about a verdict: a command, a file, an abort, metrics."""

import json
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

import pytracer
from support.environments import need_program
from support.hangs import flat, forked, marked_line, report_saying, running
from support.networks import node
from support.processes import PATIENCE, PYTRACER, descendants, run, started, wait_until

pytestmark = pytest.mark.usefixtures("native_hook")
MISMATCH = "stalls/silent_mismatch.py"


@pytest.fixture
def traces(tmp_path):
    return tmp_path / "traces"


def reports_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def samples_in(text):
    found = (own for family in text_string_to_metric_families(text) for own in family.samples)
    return {
        (own.name, own.labels.get("rank") or own.labels.get("kind")): own.value for own in found
    }


def test_a_stall_and_its_end_reach_the_command_the_file_and_the_metrics(tmp_path, traces):
    heard, metrics = tmp_path / "heard", tmp_path / "node/job.prom"
    options = "--stall-after", 2, "--on-verdict", f"cat >>{heard}", "--metrics-file", metrics
    command = forked("0,1", "stalls/evaluates.py", 1, 0)

    with running(command, traces, *options, env={"SCRATCH": tmp_path}) as job:
        wait_until(lambda: any(r["verdict"]["culprits"] for r in reports_in(heard)), "a report")
        stalled = reports_in(heard)[-1]
        assert json.loads((traces / "verdict.json").read_text()) == stalled
        wait_until(lambda: "host_stall" in metrics.read_text(), "the metrics")
        samples = samples_in(metrics.read_text())
        job.tell()

        assert job.finish() == 0
    verdict = stalled["verdict"]
    assert (stalled["event"], verdict["kind"], verdict["culprits"]) == (
        "verdict",
        "host_stall",
        [1],
    )
    assert 'in the expected pause "evaluation"' in verdict["evidence"][0]
    assert [report["event"] for report in reports_in(heard)[-2:]] == ["verdict", "cleared"]
    assert samples["pytracer_rank_waiting_seconds", "0"] >= 2
    assert samples["pytracer_rank_waiting_seconds", "1"] == 0
    assert samples["pytracer_seconds_since_progress", None] >= 2
    assert (samples["pytracer_step", None], samples["pytracer_running", None]) == (1, 1)
    assert samples_in(metrics.read_text())["pytracer_running", None] == 0
    assert json.loads((traces / "verdict.json").read_text())["verdict"]["kind"] == "healthy"
    report = pytracer.analyze(traces)
    assert (report.verdict.kind, report.findings) == ("healthy", ())


def test_abort_on_ends_a_job_that_runs_on_and_a_slow_command_holds_nothing_up(tmp_path, traces):
    heard = tmp_path / "heard"
    env = {"SCRATCH": tmp_path, "PYTRACER_ON_VERDICT": f"cat >>{heard}; sleep 600"}

    with running(
        forked("0,1,2", MISMATCH, 1), traces, "--abort-on=Mismatch, deadlock", env=env
    ) as job:
        assert job.finish() == 124
        assert {process.name() for process in descendants(job.process)} <= {"sh", "sleep"}

    (report,) = reports_in(heard)
    assert report["verdict"]["culprits"] == [1]
    assert "the verdict is mismatch (--abort-on)" in job.output
    assert run([*PYTRACER, "analyze", traces, "--bad-hosts"]).stdout == ""


def test_a_failing_command_is_mentioned_once_and_the_jobs_text_stays_data(tmp_path, traces):
    hostile = f"$(touch {tmp_path}/a); `touch {tmp_path}/a`"
    code = f"import torch.distributed as d; d.init_process_group('gloo', 'file://{tmp_path}/s', "
    code += f"rank=0, world_size=1); d.barrier(); raise ValueError({hostile!r})"
    env = {"RANK": 0, "WORLD_SIZE": 1}

    with running(
        [sys.executable, "-c", code], traces, "--on-verdict", "cat; exit 9", env=env
    ) as job:
        assert job.finish() == 1

    assert job.output.count("failed: it exited with status 9") == 1
    assert hostile in job.output.partition("command printed")[2]
    assert not (tmp_path / "a").exists()


def test_an_expected_pause_holds_off_the_abort_until_its_time_is_up(tmp_path, traces):
    script = "stalls/evaluates.py"

    with running(
        forked("0,1", script, 1, 14), traces, "--abort-after", 6, env={"SCRATCH": tmp_path}
    ) as job:
        job.wait_for("evaluating")
        paused = report_saying(traces, 'expected pause "evaluation"')

        assert job.process.wait(PATIENCE) == 124
    assert (paused.exit_code, paused.verdict.culprits) == (3, ())
    assert marked_line(script) in flat(job.output)
    lasted = pytracer.analyze(traces).verdict.evidence[0].partition(" for ")[2]
    assert float(lasted.split()[0]) >= 14 + 6 and "of 14.0 s allowed" in lasted


def test_an_expected_pause_does_nothing_untraced():
    with pytracer.expected_pause("evaluation", float("inf")) as nothing:
        assert nothing is None
    with pytest.raises(ValueError, match="seconds"), pytracer.expected_pause("evaluation", -1):
        pass


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ("--abort-on=healthy", "--abort-on takes mismatch"),
        ("--upload=/mnt/traces", "is not of the form s3://bucket/prefix"),
        ("--upload=s3://me:hunter2@bucket/a", "holds only a bucket and a prefix"),
    ],
)
def test_a_wrong_option_is_refused_before_the_job_starts(tmp_path, option, complaint):
    result = run([*PYTRACER, "run", option, "--", "echo", "ran"], cwd=tmp_path)

    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr and "hunter2" not in result.stderr


@pytest.mark.slow
def test_two_nodes_both_end_and_the_command_runs_once(tmp_path, traces):
    heard, env = tmp_path / "heard", {"SCRATCH": tmp_path, "WORLD_SIZE": 3}

    def start(ranks):
        options = "--abort-on", "mismatch", "--on-verdict", f"cat >>{heard}"
        return running(forked(ranks, MISMATCH, 2), traces, *options, env=env)

    with start("0,1") as first, start("2") as second:
        assert (first.finish(), second.finish()) == (124, 124)

    assert [report["verdict"]["culprits"] for report in reports_in(heard)] == [[2]]


@pytest.mark.slow
def test_a_real_node_exporter_serves_the_metrics_of_two_jobs(tmp_path):
    need_program("prometheus-node-exporter", "prometheus-node-exporter")
    exporter = (
        *("prometheus-node-exporter", "--web.listen-address=127.0.0.1:9100"),
        *("--collector.disable-defaults", "--collector.textfile"),
        f"--collector.textfile.directory={tmp_path}",
    )
    scrape = "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9100); "
    scrape += "c.request('GET', '/metrics'); print(c.getresponse().read().decode())"
    odd_name = 'a "b"\\\nc'
    run(
        [*PYTRACER, "run", "--metrics-file", tmp_path / "other.prom", "true"],
        {"PYTRACER_RUN_ID": odd_name},
        cwd=tmp_path,
    )
    options = "--metrics-file", tmp_path / "job.prom"

    with (
        node(0) as host,
        started([*host.boot, *exporter]),
        running(forked("0,1,2", MISMATCH, 1), tmp_path / "t", *options, env={"SCRATCH": tmp_path}),
    ):

        def scraped():
            text = run([*host.boot, sys.executable, "-c", scrape]).stdout
            return "mismatch" in text and text

        text = wait_until(scraped, "the verdict")

    samples = samples_in(text)
    assert samples["node_textfile_scrape_error", None] == 0
    assert samples["pytracer_verdict", "mismatch"] == samples["pytracer_verdict", "healthy"] == 1
    assert 'culprits="1"' in text

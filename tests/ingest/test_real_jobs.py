"""Real gloo ranks: their output and their dumps give the traced verdict, or a weaker one."""

import itertools
import pickle

import pytest

from support.logs import analyze, analyze_text
from support.processes import JOBS, TORCHRUN, free_port, run

CULPRIT = 2
SILENT = ("larger_broadcast_buffer", "other_dtype", "other_reduce_op", "recv_cycle", "send_cycle")
# What the dumps alone, and the output alone, must say of the culprit. Else they may be weaker.
FROM_DUMPS = {
    "other_op": "mismatch",
    "other_dtype": "mismatch",
    "larger_broadcast_buffer": "mismatch",
    "skipped_call": "mismatch",
    "skipped_identical_call": "mismatch",
    "sleeps": "missing_rank",
    "holds_gil": "missing_rank",
    "stopped": "missing_rank",
    "killed": "missing_rank",
    "raises": "missing_rank",
}
FROM_OUTPUT = {"raises": "rank_died"}
QUICK = ("other_op", "raises", "other_root")
FAULTS = [
    pytest.param(path.stem, marks=() if path.stem in QUICK else pytest.mark.slow)
    for path in sorted((JOBS / "faults").glob("*.py"))
]


def assert_honest(report, traced, kind=None):
    assert report.verdict.kind != "healthy", report
    assert all(
        set(finding.culprits) <= set(traced.culprits)
        for finding in (report.verdict, *report.findings)
    ), report
    assert kind is None or (report.verdict.kind, report.verdict.culprits) == (kind, (CULPRIT,))


def at_every_moment(dumps, directory):
    """gloo retires a call on another thread, even a failed one, so a dump may show either state."""
    loaded = {path.name: pickle.loads(path.read_bytes()) for path in dumps.iterdir()}
    for states in itertools.product((False, True), repeat=len(loaded)):
        for (name, dump), retired in zip(loaded.items(), states, strict=True):
            dump["entries"][-1]["retired"] = retired
            (directory / name).write_bytes(pickle.dumps(dump))
        yield analyze(directory)


@pytest.mark.parametrize("fault", FAULTS)
def test_dumps_and_output_agree_with_the_trace(launcher, tmp_path, tmp_path_factory, fault):
    job, traces = JOBS / "faults" / f"{fault}.py", tmp_path / "traces"

    ran = launcher.run("untraced/fail_and_dump.py", traces, CULPRIT, job, tmp_path, hang_seconds=5)

    traced = ran.report().verdict
    for form in ("pickle", "json"):
        assert_honest(analyze(tmp_path / form), traced, FROM_DUMPS.get(fault))
    for report in at_every_moment(tmp_path / "pickle", tmp_path_factory.mktemp("moment")):
        assert_honest(report, traced)
    if fault not in SILENT and any(ran.outputs):
        assert_honest(analyze_text(tmp_path, "".join(ran.outputs)), traced, FROM_OUTPUT.get(fault))
    together = analyze(tmp_path).verdict
    assert (together.kind, together.culprits) == (traced.kind, traced.culprits)


@pytest.mark.parametrize(
    ("fault", "settings", "kind"),
    [
        ("killed", {}, "rank_died"),
        pytest.param("raises", {}, "rank_died", marks=pytest.mark.slow),
        ("other_op", {"TORCH_DISTRIBUTED_DEBUG": "DETAIL"}, "mismatch"),
    ],
    ids=["killed", "raises", "detail"],
)
def test_the_console_of_torchrun_names_the_culprit(tmp_path, fault, settings, kind):
    launch = [*TORCHRUN, "--master-port", free_port(), "--nproc-per-node", 3]
    command = [*launch, JOBS / "faults" / f"{fault}.py", CULPRIT]

    done = run(command, {"PYTHONPATH": JOBS, **settings})

    verdict = analyze_text(tmp_path, done.stderr).verdict
    assert verdict.kind == kind, done.stderr
    assert CULPRIT in (
        verdict.culprits if kind == "rank_died" else verdict.culprits + verdict.suspects
    )
    assert set(verdict.culprits) <= {CULPRIT}

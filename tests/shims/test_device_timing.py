"""Device marks on the stand-in drivers, which abort on whatever would ruin a graph capture."""

import shutil
import subprocess
from pathlib import Path

import pytest

import pytracer
from pytracer.trace.trace import holds_position
from pytracer.trace.vocabulary import Flag
from support.environments import CHECKOUT
from support.reports import report_when
from support.stand_ins import (
    DOUBLES,
    TIMED,
    compile_,
    library_job,
    library_ranks,
    run_library_ranks,
)

LIBRARIES = ["nccl", "hccl"]
MILLISECOND = 1_000_000
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


def healthy_run(library, traces, env):
    """Rank 1 runs a 30 ms kernel before collective 4. The job checks that sum itself."""
    output = run_library_ranks(library_job(library, "healthy", 1), traces, ranks=2, env=env)
    report = pytracer.analyze(traces)
    assert report.verdict.kind == "healthy", report
    return output, pytracer.load(traces).collectives.to_pylist()


@pytest.mark.parametrize("library", LIBRARIES)
def test_each_call_is_queued_started_and_finished_on_the_hosts_clock(tmp_path, library):
    output, rows = healthy_run(library, tmp_path, TIMED)

    assert output == ""
    for row in (row for row in rows if row["bytes"]):
        assert row["issued_ns"] <= row["device_began_ns"] <= row["device_ended_ns"]
        assert row["device_ended_ns"] < row["issued_ns"] + 60_000 * MILLISECOND
    third, fourth = (r for r in rows if r["rank"] == 1 and r["seq"] in (3, 4))
    if library == "nccl":  # an ACL event gives its start only to within one poll
        assert fourth["device_began_ns"] - third["issued_ns"] >= 30 * MILLISECOND
    send, recv = (row for row in rows if row["rank"] == 1 and row["op"] in ("send", "recv"))
    assert send["device_ended_ns"] == recv["device_ended_ns"]


def marks_of(traces, rank=0):
    """For each call that holds a position: whether it has untimed marks, and whether it ended."""
    calls = pytracer.load(traces).ranks[rank].calls()
    calls = calls.take(holds_position(calls))
    marked, ended = calls["flags"] & Flag.DEVICE_MARKED > 0, calls["device_ended_ns"] > 0
    return set(zip(marked.tolist(), ended.tolist(), strict=True))


@pytest.mark.parametrize(
    ("library", "env"), [("nccl", {}), ("hccl", {}), ("nccl", {"CUDA_DEVICE_MAX_CONNECTIONS": 1})]
)
def test_by_default_the_end_of_each_call_is_known_but_not_its_duration(tmp_path, library, env):
    output = run_library_ranks(library_job(library, "many_calls"), tmp_path, ranks=2, env=env)

    assert output == ""
    assert marks_of(tmp_path) == {(True, True)}
    assert set(pytracer.load(tmp_path).collectives["device_ended_ns"].to_pylist()) == {None}


@pytest.mark.parametrize("library", LIBRARIES)
def test_all_marks_can_be_switched_off(tmp_path, library):
    output, _ = healthy_run(library, tmp_path, {"PYTRACER_DEVICE_TIMING": 0})

    assert (output, marks_of(tmp_path)) == ("", {(False, False)})


@pytest.mark.parametrize(
    ("library", "query"), [("nccl", "cuEventQuery"), ("hccl", "aclrtQueryEventStatus")]
)
def test_a_query_that_never_returns_costs_only_evidence(tmp_path, library, query):
    env = {"STAND_IN_BLOCK": f"{query}:1"}

    output = run_library_ranks(library_job(library, "many_calls"), tmp_path, ranks=2, env=env)

    assert output == ""
    assert (True, False) in marks_of(tmp_path)
    assert pytracer.analyze(tmp_path).verdict.kind == "healthy"


@pytest.mark.parametrize("failing", ["cuEventCreate:2", "cuEventRecord:3", "cuEventQuery:1"])
def test_a_failure_of_the_default_marks_is_on_record(tmp_path, failing):
    env, function = {"STAND_IN_FAIL": failing}, failing.partition(":")[0]

    output = run_library_ranks(library_job("nccl", "many_calls"), tmp_path, ranks=2, env=env)

    (warning,) = output.splitlines()
    assert f"device marks are off from here on: {function} failed" in warning
    assert pytracer.load(tmp_path).ranks[1].last("driver_error").data["function"] == function
    assert pytracer.analyze(tmp_path).verdict.kind == "healthy"


@pytest.mark.parametrize(
    ("library", "failing"),
    [
        ("nccl", "cuModuleLoadData:0"),
        ("nccl", "cuLaunchKernel:3"),
        ("nccl", "cuStreamIsCapturing:2"),
        ("hccl", "aclrtCreateEvent:2"),
        ("hccl", "aclrtRecordEvent:3"),
        ("hccl", "aclrtQueryEventStatus:1"),
    ],
)
def test_a_driver_error_leaves_host_records_and_one_warning(tmp_path, library, failing):
    output, rows = healthy_run(library, tmp_path, {**TIMED, "STAND_IN_FAIL": failing})

    (warning,) = output.splitlines()
    assert f"device timing is off from here on: {failing.partition(':')[0]} failed" in warning
    assert sum(row["op"] == "all_reduce" and row["bytes"] > 0 for row in rows) == 8
    assert rows[-1]["device_ended_ns"] is None
    assert "device timing is off" in str(pytracer.analyze(tmp_path))


def test_a_driver_that_cannot_register_memory_allocates_it(tmp_path):
    output, rows = healthy_run("nccl", tmp_path, {**TIMED, "STAND_IN_FAIL": "cuMemHostRegister:0"})

    assert output == ""
    assert all(row["device_ended_ns"] for row in rows if row["bytes"])


def test_a_single_hardware_queue_gets_marks_without_durations(tmp_path):
    output, rows = healthy_run("nccl", tmp_path, {**TIMED, "CUDA_DEVICE_MAX_CONNECTIONS": 1})

    assert "CUDA_DEVICE_MAX_CONNECTIONS=1" in output
    assert {row["device_began_ns"] for row in rows} == {None}
    assert marks_of(tmp_path) == {(True, True)}


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_captured_call_gets_no_marks_and_is_never_stuck(tmp_path, library):
    def has_stood_still(_):
        ranks = pytracer.load(tmp_path).ranks.values()
        quiet = [p.last_seen_ns - p.calls()["issued_ns"].max(initial=0) for p in ranks]
        return len(pytracer.load(tmp_path).collectives) == 14 and min(quiet) > 2000 * MILLISECOND

    with library_ranks(library_job(library, "captured"), tmp_path, 2, TIMED):
        report_when(tmp_path, has_stood_still)
        report, trace = pytracer.analyze(tmp_path), pytracer.load(tmp_path)

    timed = [bool(time) for time in trace.collectives["device_ended_ns"].to_pylist()]
    assert timed == [True, True, True, False, False, True, False] * 2
    assert report.exit_code != 1, report
    assert "captured in graphs" in str(report)


@needs_nvcc
def test_the_shipped_ptx_is_what_the_kernel_compiles_to(tmp_path):
    shipped = CHECKOUT / "csrc/device/stamp.ptx"

    def instructions(text):
        """Versions of nvcc number the registers differently."""
        return sorted(line.split()[0] for line in text.splitlines())

    rebuilt = subprocess.check_output([CHECKOUT / "tools/build-ptx"], text=True, timeout=120)

    assert instructions(rebuilt) == instructions(shipped.read_text())
    for chip in ("sm_80", "sm_90"):
        command = ["nvcc", "--cubin", f"-arch={chip}", shipped, "-o", tmp_path / "stamp.cubin"]
        subprocess.run(command, check=True, timeout=120)


@needs_nvcc
def test_the_stand_in_driver_has_the_prototypes_of_cuda_h():
    said = subprocess.run(["nvcc", "--dryrun", "-E", "a.cu"], capture_output=True, text=True).stderr
    include = Path(said.partition('INCLUDES="-I')[2].partition('"')[0])

    compile_("-fsyntax-only", "-DREAL_HEADER", "-isystem", include, DOUBLES / "cuda.cpp")

"""Real torch.distributed above the stand-in NCCL: both layers record, and the report has one."""

import pytest

import pytracer
from pytracer.linkage import nccl_linkage
from support.processes import JOBS, PYTRACER, run
from support.stand_ins import PLUG_IN, TIMED, compile_, stand_ins


@pytest.fixture
def run_job(launcher, tmp_path):
    def start(*arguments, hook="native", timed=True):
        env = {"STAND_IN_DIR": tmp_path, "STAND_IN_LIBRARIES": stand_ins(), "PYTRACER_HOOK": hook}
        env.update(TIMED if timed else {})
        script, traces = JOBS / "torch_on_nccl.py", tmp_path / "traces"
        return launcher.run(script, traces, *arguments, ranks=3, env=env)

    return start


def test_a_torch_call_and_its_library_calls_are_one_collective(run_job, hook):
    outcome = run_job("healthy", hook=hook)

    assert outcome.codes == [0, 0, 0], outcome.outputs
    assert outcome.report().verdict.kind == "healthy"
    rows = outcome.calls(1)
    ops = ["all_reduce", "broadcast", "all_reduce", "all_to_all", "send", "recv", "all_reduce"]
    assert [(row["layer"], row["op"]) for row in rows] == [("torch", op) for op in ops]
    assert all(row["issued_ns"] <= row["device_began_ns"] <= row["device_ended_ns"] for row in rows)
    calls = pytracer.load(outcome.directory).ranks[1].calls()
    assert (calls["parent"] > 0).sum() == 15  # two of them are set-ups


@pytest.mark.parametrize(
    ("fault", "timed", "kind", "seq"),
    [
        ("size_mismatch", True, "mismatch", 4),
        ("stuck_kernel", True, "stuck_collective", 4),
        ("never_enters", False, "comm_init", None),
    ],
)
def test_the_verdict_speaks_of_torchs_calls(run_job, fault, timed, kind, seq):
    report = run_job(fault, 2, timed=timed).report()

    verdict = report.verdict
    assert (verdict.kind, verdict.culprits, verdict.seq) == (kind, (2,), seq), report
    assert "of the default group" in " ".join(str(report).split())
    assert "torch_on_nccl.py:" in str(report)
    assert not any(finding.kind == kind for finding in report.findings)


def make_torch(directory, linkage):
    (directory / "lib").mkdir(parents=True)
    (directory / "__init__.py").touch()
    (directory / "a.c").write_text("int other;" if linkage == "absent" else "int ProcessGroupNCCL;")
    needed = (f"-L{stand_ins()}", "-Wl,--no-as-needed", "-l:libnccl.so.2") * (linkage == "shared")
    library = directory / "lib/libtorch_cuda.so"
    compile_(directory / "a.c", *PLUG_IN, "-o", library, *needed, compiler="gcc")
    return library


def test_doctor_says_what_a_static_nccl_hides(tmp_path):
    make_torch(tmp_path / "torch", "static")

    result = run([*PYTRACER, "doctor"], {"PYTHONPATH": tmp_path, "PYTRACER_CACHE": tmp_path})

    assert "NCCL linked in statically" in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize("linkage", ["shared", "static", "absent"])
def test_how_torch_is_linked_to_nccl_is_read_from_its_files(tmp_path, linkage):
    library = make_torch(tmp_path, linkage)

    assert nccl_linkage(tmp_path) == linkage
    library.write_bytes(library.read_bytes()[:200])
    assert nccl_linkage(tmp_path) == "absent"

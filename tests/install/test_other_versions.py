"""The core tests, on the oldest and the newest Python and torch."""

import pytest

import pytracer
from support.environments import CHECKOUT, check, from_conda_forge, pip_install
from support.networks import on_loopback_only
from support.processes import JOBS, PYTRACER, run
from support.stacks import PATIENCE, torchrun

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]
CORE = (
    "capture/test_calls.py",
    "capture/test_endings.py",
    "capture/test_fsdp_labels.py",
    "capture/test_steps.py",
    "analysis/test_real_faults.py",
    "analysis/test_real_healthy_jobs.py",
)


def old_torch(version):
    packages = ("python=3.10", f"pytorch={version}=cpu_generic*", "numpy<2", "pip")
    return from_conda_forge(f"torch-{version}", *packages)


def install_checkout(prefix, scratch):
    python = prefix / "bin/python"
    fresh = f"--config-settings=build-dir={scratch}/build"
    pip_install(python, "--no-compile", fresh, CHECKOUT, "pytest", "pytest-timeout")
    return python


def run_core_tests(prefix, scratch, left_out=()):
    options = ["-q", "--timeout=900", "-p", "no:cacheprovider", f"--basetemp={scratch}/tests"]
    repeats = "native-0"  # the same faults in another rank
    options += ["--tb=short", "-k", f"not ({' or '.join([repeats, *left_out])})"]
    tests = [CHECKOUT / "tests" / name for name in CORE]
    python = install_checkout(prefix, scratch)
    keep_bytecode = {"PYTHONDONTWRITEBYTECODE": ""}  # pip compiled none, and many processes start
    done = run([python, "-m", "pytest", *options, *tests], keep_bytecode, 3000, cwd=scratch)
    print(check(python, "-c", _VERSIONS), done.stdout[-30000:], done.stderr)
    assert done.returncode == 0


_VERSIONS = "import sys, importlib.metadata as m; print(sys.version, m.version('torch'))"
# These jobs use what torch gained later: gloo ignored the timeout of a single call, for one.
NEWER_THAN_2_3 = (
    *("functional_coalesced", "newer_ops", "fsdp_labels", "fsdp2", "pipeline"),
    *("arrives_after_timeout", "torch_compile_makes"),
    "what_the_other_ways_do",
    "reinitialised",  # destroying a gloo group sometimes hangs there, also untraced
    *("other_reduce_op-python", "with_its_arguments and python"),  # Python sees no reduce op
)
NEWER_THAN_2_1 = ("tensor_parallel", "wait_for_the_gil")
LEFT_OUT = {"2.1.2": NEWER_THAN_2_3 + NEWER_THAN_2_1, "2.3.1": NEWER_THAN_2_3}


@pytest.mark.parametrize("version", LEFT_OUT)
def test_old_torch_on_python_3_10(version, tmp_path):
    run_core_tests(old_torch(version), tmp_path, LEFT_OUT[version])


def test_a_job_in_another_environment_with_another_python(tmp_path):
    prefix = old_torch("2.3.1")
    check(prefix / "bin/python", "-m", "pip", "uninstall", "--yes", "pytracer")
    job = torchrun(prefix / "bin/python", JOBS / "other_dtype_to_the_end.py", 2, ranks=3)

    command = on_loopback_only([*PYTRACER, "run", "--", *job])
    done = run(command, {"PYTHONPATH": JOBS}, PATIENCE, cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    report = pytracer.analyze(tmp_path / "traces")
    assert (report.verdict.kind, report.verdict.culprits) == ("mismatch", (2,)), report
    assert "other_dtype.py:" in str(report)
    hook = pytracer.load(tmp_path / "traces").ranks[0].last("hook").data
    assert (hook["kind"], hook["torch"][:5]) == ("native", "2.3.1")


def test_the_newest_torch_that_pip_offers(tmp_path):
    """On Linux that is a CUDA build of several GB, as most users have."""
    prefix = from_conda_forge("newest-torch", "python=3.14", "pip", from_pypi=("torch",))

    run_core_tests(prefix, tmp_path)


def test_the_newest_python_without_torch(tmp_path):
    prefix = from_conda_forge("python-3.15", "python=3.15", "pip")

    done = run([install_checkout(prefix, tmp_path), JOBS / "installed.py"], cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(prefix))

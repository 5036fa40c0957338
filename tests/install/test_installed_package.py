"""pytracer as users get it: in a new environment, and run outside the checkout."""

import importlib.util
import json
import sys
import zipfile
from pathlib import Path

import pytest

from support.environments import CHECKOUT, check, pip_install, site_packages, with_packages
from support.networks import on_loopback_only
from support.processes import JOBS, run
from support.stacks import PATIENCE, torchrun

pytestmark = pytest.mark.slow


def wheel_from_the_checkout(directory):
    fresh = f"--config-settings=build-dir={directory}/build"
    check(sys.executable, "-m", "pip", "wheel", "--no-deps", fresh, "-w", directory, CHECKOUT)
    (wheel,) = directory.glob("*.whl")
    assert any(name.endswith("licenses/LICENSE") for name in zipfile.ZipFile(wheel).namelist())
    return [wheel]


def git_url(_):
    return [f"git+{CHECKOUT.as_uri()}@{check('git', '-C', CHECKOUT, 'rev-parse', 'HEAD').strip()}"]


def wheels_without_an_index(directory):
    options = ("--prefer-binary", f"--config-settings=build-dir={directory}/build")
    check(sys.executable, "-m", "pip", "wheel", *options, "--wheel-dir", directory, CHECKOUT)
    return ["--no-index", *directory.glob("*.whl")]


@pytest.mark.parametrize("source", [wheel_from_the_checkout, git_url, wheels_without_an_index])
def test_the_main_job_is_diagnosed(source, native_hook, tmp_path):
    prefix = tmp_path / "environment"
    check(sys.executable, "-m", "venv", prefix)
    python, pytracer = prefix / "bin/python", prefix / "bin/pytracer"
    pip_install(python, "--no-compile", *source(tmp_path))
    assert run([python, JOBS / "installed.py"], cwd=tmp_path).stdout.startswith(str(prefix))

    # Lent only now, so that nothing beside torch can have stood in for a dependency.
    beside_torch = Path(importlib.util.find_spec("torch").origin).parent.parent
    (site_packages(prefix) / "torch.pth").write_text(str(beside_torch))
    job = torchrun(python, JOBS / "other_dtype_to_the_end.py", 2, ranks=3)
    command = on_loopback_only([pytracer, "run", "--", *job])
    done = run(command, {"PYTHONPATH": JOBS}, PATIENCE, cwd=tmp_path)
    analysis = run([pytracer, "analyze", "traces", "--json", "--html", "page.html"], cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert "Python hook" not in done.stderr
    verdict = json.loads(analysis.stdout)["verdict"]
    assert (analysis.returncode, verdict["kind"], verdict["culprits"]) == (1, "mismatch", [2])
    assert "int32" in (tmp_path / "page.html").read_text()


def test_cibuildwheel_would_build_each_python_for_both_processors():
    python = with_packages("cibuildwheel", "cibuildwheel>=3") / "python"

    printed = check(
        python, "-m", "cibuildwheel", "--print-build-identifiers", CHECKOUT, cwd=CHECKOUT
    )

    processors = ("x86_64", "aarch64")
    expected = {f"cp3{minor}-manylinux_{name}" for minor in range(10, 15) for name in processors}
    assert expected <= set(printed.split())
    assert "musllinux" not in printed

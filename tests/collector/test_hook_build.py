import importlib.util
import shutil
import sys
from pathlib import Path

import pytest

import pytracer
from pytracer.capture.hook_cache import hook_name, trusted
from pytracer.collector.hook.build import HookBuild, HookBuildError, needs_build
from support.processes import JOBS, PYTRACER, run

TORCH = Path(importlib.util.find_spec("torch").submodule_search_locations[0])


def test_without_a_compiler_the_python_hook_traces_the_job(tmp_path):
    env = {"CXX": "no-such-compiler", "PYTRACER_CACHE": tmp_path / "cache", "SCRATCH": tmp_path}
    env.update(RANK=0, WORLD_SIZE=1, PYTHONPATH=JOBS)
    job = [sys.executable, JOBS / "capture/ends.py", "return"]

    result = run([*PYTRACER, "run", "--", *job], env, cwd=tmp_path)

    assert result.returncode == 0, result.stderr
    assert result.stderr.count("pytracer:") == 1 and "no C++ compiler" in result.stderr
    assert pytracer.load(tmp_path / "traces").collectives.num_rows == 3
    assert "Python hook" in str(pytracer.analyze(tmp_path / "traces"))


def test_a_failed_build_keeps_its_log_and_is_not_tried_again_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTRACER_CACHE", str(tmp_path))
    monkeypatch.setenv("CXX", "false")
    assert needs_build(str(TORCH))

    with pytest.raises(HookBuildError, match="its output is in"):
        HookBuild(str(TORCH)).finish()

    assert [path.suffix for path in tmp_path.iterdir()] == [".log"]
    assert not needs_build(str(TORCH))


def test_a_torch_whose_work_has_unknown_methods_gets_no_native_hook(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTRACER_CACHE", str(tmp_path / "cache"))
    future = tmp_path / "torch"
    headers = future / "include/torch/csrc/distributed/c10d"
    headers.mkdir(parents=True)
    (headers / "Work.hpp").write_text("virtual bool wait(); virtual void teleport();")
    (future / "version.py").write_text("__version__ = '9.0.0'")
    (future / "lib").symlink_to(TORCH / "lib")

    assert hook_name(str(future)) != hook_name(str(TORCH))
    with pytest.raises(HookBuildError, match=r"newer than pytracer.*teleport"):
        HookBuild(str(future))


def test_a_hook_that_others_could_have_written_is_not_loaded(native_hook, tmp_path):
    copy = Path(shutil.copy(native_hook, tmp_path))
    assert trusted(copy) == copy
    tmp_path.chmod(0o777)

    with pytest.raises(PermissionError):
        trusted(copy)

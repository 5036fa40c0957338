import fcntl
import importlib.util
import os
import signal
from pathlib import Path

import pytest

from pytracer.capture.hook_cache import hook_path
from pytracer.collector.hook.build import HookBuild
from support.ranks import rank_launcher
from support.recorded import RECORDED, unpack


def pytest_configure():
    os.environ.pop("PYTRACER_LANG", None)
    # A suite started in the background ignores these, and so would every job that it starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture(scope="session")
def native_hook():
    """Builds the dispatcher hook, once for all workers and with warnings as errors."""
    torch_dir = importlib.util.find_spec("torch").submodule_search_locations[0]
    with Path(__file__).open() as lock, pytest.MonkeyPatch.context() as patch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        patch.setenv("CXXFLAGS", f"{os.environ.get('CXXFLAGS', '')} -Wall -Wextra -Werror")
        return (
            hook_path(torch_dir) if hook_path(torch_dir).exists() else HookBuild(torch_dir).finish()
        )


@pytest.fixture(scope="session")
def launcher(native_hook):
    with rank_launcher() as running:
        yield running


@pytest.fixture(params=["native", "python"])
def hook(request):
    return request.param


@pytest.fixture
def run_ranks(launcher, hook, tmp_path):
    """Runs a job once under each hook."""

    def run(script, *arguments, env=None, **options):
        settings = {"PYTRACER_HOOK": hook, **(env or {})}
        return launcher.run(script, tmp_path / "traces", *arguments, env=settings, **options)

    return run


@pytest.fixture(scope="session")
def recorded_jobs(tmp_path_factory):
    return unpack(RECORDED / "jobs.tar.xz", tmp_path_factory.mktemp("recorded"))


@pytest.fixture
def short_files(monkeypatch):
    monkeypatch.setattr("pytracer.collector.trim._WINDOW_BYTES", 40_000)
    monkeypatch.setattr("pytracer.collector.trim._GROWTH_BYTES", 60_000)
    monkeypatch.setattr("pytracer.collector.trim._FAST_GROWTH", 1)

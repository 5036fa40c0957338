"""Installs what the slow tests need, once, under ~/.cache/pytracer-tests."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pytracer-tests")
CHECKOUT = Path(__file__).parent.parent.parent
_LONGEST_INSTALL = 1500


def check(*command, **options):
    """Runs a step of the set-up, and returns its output."""
    done = subprocess.run(
        [str(word) for word in command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=_LONGEST_INSTALL,
        **options,
    )
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
    return done.stdout


def pip_install(python, *arguments, **options):
    return check(python, "-m", "pip", "install", "--prefer-binary", *arguments, **options)


@contextlib.contextmanager
def locked(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name, recipe, make):
    """The directory that `make(directory)` fills. It is made again when `recipe` changes."""
    directory = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    with locked(name):
        if not (directory / "complete").exists():
            shutil.rmtree(directory, ignore_errors=True)
            make(directory)
            (directory / "complete").touch()
    return directory


def site_packages(prefix):
    return next(Path(prefix).glob("lib/python3.*[0-9]/site-packages"))


def with_packages(name, *packages, without_dependencies=(), torch=None):
    """The `bin` of an environment that has these on top of the tests' own torch and pytracer."""

    def inherit(directory):
        lines = [f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()]
        (site_packages(directory) / "inherited.pth").write_text("".join(lines))

    def make(directory):
        check(sys.executable, "-m", "venv", "--without-pip", directory)
        inherit(directory)
        # Without the pin, a package that asks for a newer torch would fetch a CUDA build.
        pin = f"torch=={torch}" if torch else check(sys.executable, "-c", _TORCH_PIN).strip()
        pip_install(directory / "bin/python", pin, *packages)
        if without_dependencies:
            pip_install(directory / "bin/python", "--no-deps", *without_dependencies)

    directory = cached(name, (sys.version, packages, without_dependencies, torch), make)
    inherit(directory)  # the cache outlives a checkout
    return directory / "bin"


_TORCH_PIN = "from importlib.metadata import version; print('torch==' + version('torch'))"


def from_conda_forge(name, *packages, from_pypi=()):
    """The prefix of an environment with these packages. `from_pypi` needs pip among them."""
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")

    def make(directory):
        only = ("--override-channels", "--channel", "conda-forge")
        check("micromamba", "create", "--yes", "--prefix", directory, *only, *packages)
        if from_pypi:
            pip_install(directory / "bin/python", "--no-cache-dir", "--no-compile", *from_pypi)

    return cached(name, (*packages, *from_pypi), make)


def need_program(program, *debian_packages):
    """Installs the packages if the program is missing, where that is possible."""
    with locked("apt"):
        if shutil.which(program):
            return
        if os.geteuid() != 0 or not shutil.which("apt-get"):
            pytest.skip(f"needs {program}")
        quiet = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        check("apt-get", "update")
        install = ("install", "--yes", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=600")
        check("apt-get", *install, *debian_packages, env=quiet)

"""The preloaded library, built against glibc 2.17 as a release is, for both processors.

On x86-64 the Python module is built too, to show that the old compiler and headers can."""

import json
import platform
import re
import sys
import sysconfig

import pybind11
import pytest

import pytracer
from support.environments import CHECKOUT, check, from_conda_forge, need_program
from support.processes import PYTRACER, run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the toolchains run on x86-64"),
]
LIBC = {"libc.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"}

RECORDS_AN_EVENT = r"""
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    void (*event)(const char*, const char*) = dlsym(RTLD_DEFAULT, "pytracer_event");
    _Bool (*recording)(void) = dlsym(RTLD_DEFAULT, "pytracer_recording");
    event("rank", "{\"rank\":0,\"world_size\":1}");
    int status;
    pid_t child = fork();
    if (child == 0) _exit(7);
    waitpid(child, &status, 0);
    printf("[\"%s\", %d, %d]", gnu_get_libc_version(), recording(), WEXITSTATUS(status));
}
"""


class Release:
    def __init__(self, processor, directory):
        # The manylinux2014 images have GCC 10.
        subdir, gcc = ("64", 10) if processor == "x86_64" else (processor, 14)
        packages = (f"gxx_impl_linux-{subdir}={gcc}", f"sysroot_linux-{subdir}=2.17")
        prefix = from_conda_forge(f"toolchain-{subdir}", *packages)
        self.processor = processor
        self.tools = f"{prefix}/bin/{processor}-conda-linux-gnu-"
        self.sysroot = prefix / f"{processor}-conda-linux-gnu/sysroot"
        settings = {
            "CMAKE_SYSTEM_NAME": "Linux",
            "CMAKE_SYSTEM_PROCESSOR": processor,
            "CMAKE_C_COMPILER": f"{self.tools}gcc",
            "CMAKE_CXX_COMPILER": f"{self.tools}g++",
            "CMAKE_BUILD_TYPE": "Release",
            "PYTRACER_PYTHON_MODULE": "ON" if processor == "x86_64" else "OFF",
            "Python_EXECUTABLE": sys.executable,
            "Python_INCLUDE_DIR": sysconfig.get_path("include"),
            "pybind11_DIR": pybind11.get_cmake_dir(),
            "PYTRACER_WERROR": "ON",
        }
        check(
            "cmake", "-S", CHECKOUT, "-B", directory, *(f"-D{k}={v}" for k, v in settings.items())
        )
        check("cmake", "--build", directory)
        self.library = directory / "libpytracer.so"


@pytest.fixture(scope="module", params=["x86_64", "aarch64"])
def release(request, tmp_path_factory):
    return Release(request.param, tmp_path_factory.mktemp(request.param))


def test_it_needs_only_libc_and_no_symbol_newer_than_glibc_2_17(release):
    text = check(f"{release.tools}readelf", "-h", "-d", "-V", release.library)

    assert {"x86_64": "X86-64", "aarch64": "AArch64"}[release.processor] in text
    needed = set(re.findall(r"\(NEEDED\).*\[(.*)\]", text))
    assert {name for name in needed if not name.startswith("ld-linux")} <= LIBC
    versions = [tuple(map(int, v.split("."))) for v in re.findall(r"GLIBC_([\d.]+)", text)]
    assert max(versions) <= (2, 17)


def test_it_records_when_preloaded_under_glibc_2_17(release, tmp_path):
    source, program = tmp_path / "program.c", tmp_path / "program"
    source.write_text(RECORDS_AN_EVENT)
    check(f"{release.tools}gcc", "-D_GNU_SOURCE", source, "-o", program, "-ldl")
    need_program(f"qemu-{release.processor}", "qemu-user")
    emulator = [f"qemu-{release.processor}", "-L", release.sysroot]
    settings = ["-E", f"LD_PRELOAD={release.library}", "-E", "LD_LIBRARY_PATH=/lib64"]

    # The emulator cannot start a detached collector, so `run` is the collector.
    done = run([*PYTRACER, "run", "--dir", tmp_path / "traces", *emulator, *settings, program])

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == ["2.17", 1, 7]
    assert list(pytracer.load(tmp_path / "traces").ranks) == [0]

"""The ring, the shims and device timing, with many writers and with fork."""

import sys

import pytest

from pytracer.common.installation import library_path
from pytracer.trace.read import read_file
from pytracer.trace.vocabulary import Op
from support.environments import CHECKOUT, check
from support.processes import run, started, wait_until
from support.stand_ins import TIMED, c_program, stand_ins

CALLS_OF_A_WRITER = 1000
OPTIONS = {
    "TSAN_OPTIONS": "die_after_fork=0 halt_on_error=1",
    # Communicators are never freed, since another thread may abort one at any moment.
    "ASAN_OPTIONS": "detect_leaks=0",
    "UBSAN_OPTIONS": "halt_on_error=1",
}


def build_library(directory, flag, run_times):
    cmake = (sys.executable, "-m", "cmake")
    settings = (f"-DCMAKE_CXX_FLAGS={flag} -O1 -g", f"-DCMAKE_CXX_STANDARD_LIBRARIES={run_times}")
    check(*cmake, "-S", CHECKOUT, "-B", directory, "-DPYTRACER_PYTHON_MODULE=OFF", *settings)
    check(*cmake, "--build", directory)
    return directory / "libpytracer.so"


def check_many_writers(program, directory, env):
    """The collector is there first: ThreadSanitizer takes the clone that starts one for a fork."""
    traces = directory / "traces"
    settings = {**TIMED, "PYTRACER_DIR": traces, "PYTRACER_PYTHON": sys.executable}
    keeper = "import pytracer.auto, signal; pytracer.capture.native.event('kept'); signal.pause()"
    with started([sys.executable, "-c", keeper], settings):
        wait_until(lambda: list(traces.glob("*.arrow")), "the collector")
        result = run(program, {**settings, **env, "STAND_IN_DIR": directory})

    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    processes = [read_file(path).process for path in traces.glob("rank*.arrow")]
    counts = [(process.calls()["op"] <= Op.RECV).sum() for process in processes]
    assert sorted(counts) == [CALLS_OF_A_WRITER] * 5 + [8 * CALLS_OF_A_WRITER]


def test_no_record_is_lost_among_many_writers_and_forks(tmp_path):
    program = c_program("many_writers", tmp_path / "program", linked_to=stand_ins())

    env = {"LD_LIBRARY_PATH": stand_ins(), "LD_PRELOAD": library_path()}
    check_many_writers([program], tmp_path, env)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sanitizers", "run_times"), [("thread", "-ltsan"), ("address,undefined", "-lasan -lubsan")]
)
def test_the_sanitizers_find_nothing(tmp_path, sanitizers, run_times):
    flag = f"-fsanitize={sanitizers}"
    library, doubles = build_library(tmp_path / "build", flag, run_times), stand_ins(flag, "-g")
    linked = (flag, "-g", "-Wl,--no-as-needed", library, f"-Wl,-rpath,{library.parent}:{doubles}")
    program = c_program("many_writers", tmp_path / "program", *linked, linked_to=doubles)

    # ThreadSanitizer cannot cope with all the address randomisation of new kernels.
    check_many_writers(["setarch", "--addr-no-randomize", program], tmp_path, OPTIONS)

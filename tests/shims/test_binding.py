"""Every way to reach the libraries is traced under every activation, and nothing else changes."""

import subprocess
import sys

import pytest

import pytracer
from pytracer.common.installation import library_path
from support.processes import run
from support.stand_ins import (
    ACTIVATIONS,
    PLUG_IN,
    build_library,
    c_program,
    compile_,
    in_python,
    stand_in_environment,
    stand_ins,
)

CALLS = [
    ("nccl", 1, "all_reduce", 20),
    ("nccl", 2, "broadcast", 24),
    ("hccl", 1, "all_reduce", 28),
    ("hccl", 2, "barrier", 0),
]


def traced_calls(command, directory, preload):
    settings = {**stand_in_environment(directory), "PYTRACER_PYTHON": sys.executable}
    settings["LD_PRELOAD"] = preload
    result = run(command, settings, cwd=directory)
    assert (result.returncode, result.stderr) == (0, "")
    table = pytracer.load(directory / "traces").collectives.select(["layer", "seq", "op", "bytes"])
    return [tuple(row.values()) for row in table.to_pylist()]


@pytest.mark.parametrize(
    "flags",
    [(), ("-fno-plt", "-Wl,-z,now,-z,relro"), ("-no-pie", "-fno-pic"), ("-DON_HANDLE",)],
    ids=["lazy", "read-only slots", "fixed address", "dlsym"],
)
def test_a_preloaded_c_program_is_traced(tmp_path, flags):
    linked_to = None if "-DON_HANDLE" in flags else stand_ins()
    program = c_program("caller", tmp_path / "caller", *flags, linked_to=linked_to)

    assert traced_calls([program], tmp_path, library_path()) == CALLS


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    ("binding", "mode"),
    [
        ("LINKED", "os.RTLD_LOCAL"),
        ("IN_TABLE", "os.RTLD_GLOBAL"),
        ("ON_HANDLE", "os.RTLD_DEEPBIND"),
        ("BY_DEFAULT", "os.RTLD_LOCAL"),
    ],
)
def test_a_plug_in_is_traced(tmp_path, binding, mode, activation):
    linked_to = None if binding == "ON_HANDLE" else stand_ins()
    plug_in = c_program("caller", tmp_path / "a.so", *PLUG_IN, f"-D{binding}", linked_to=linked_to)
    load = f"communicate = ctypes.CDLL('{plug_in}', {mode}).communicate"
    command, preload = in_python(activation, load, "communicate()")

    assert traced_calls(command, tmp_path, preload) == CALLS


@pytest.mark.parametrize("activation", ACTIVATIONS[:2])
def test_a_plug_in_that_is_never_entered_through_dlsym_is_traced(tmp_path, activation):
    flags = (*PLUG_IN, "-DIN_CONSTRUCTOR")
    plug_in = c_program("caller", tmp_path / "a.so", *flags, linked_to=stand_ins())
    command, preload = in_python(activation, f"ctypes.CDLL('{plug_in}')", "")

    assert traced_calls(command, tmp_path, preload) == CALLS


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_ctypes_is_traced(tmp_path, activation):
    load = "nccl, hccl = ctypes.CDLL('libnccl.so.2'), ctypes.CDLL('libhccl.so')"
    use = """
comm = ctypes.c_void_p()
nccl.ncclCommInitAll(ctypes.byref(comm), 1, None)
nccl.ncclAllReduce(None, None, 5, 7, 0, comm, None)
nccl.ncclBcast(None, 6, 7, 0, comm, None)
hccl.HcclCommInitAll(1, None, ctypes.byref(comm))
hccl.HcclAllReduce(None, None, 7, 4, 0, comm, None)
hccl.HcclBarrier(comm, None)
"""
    command, preload = in_python(activation, load, use)

    assert traced_calls(command, tmp_path, preload) == CALLS


@pytest.mark.parametrize("first", [True, False], ids=["before ours", "after ours"])
def test_another_interposer_still_sees_each_call_once(tmp_path, first):
    (tmp_path / "other.c").write_text("""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <sys/stat.h>
        int HcclBarrier(void* comm, void* stream) {
            int (*next)(void*, void*) = dlsym(RTLD_NEXT, "HcclBarrier");
            return mkdir("interposed", 0700) || next(comm, stream);
        }""")
    compile_(tmp_path / "other.c", *PLUG_IN, "-o", tmp_path / "other.so", "-ldl", compiler="gcc")
    program = c_program("caller", tmp_path / "caller", linked_to=stand_ins())
    both = [str(tmp_path / "other.so"), library_path()]

    assert traced_calls([program], tmp_path, ":".join(both if first else both[::-1])) == CALLS
    assert (tmp_path / "interposed").exists()


@pytest.fixture(scope="module")
def look_ups(tmp_path_factory):
    """The plug-in, beside libraries that lack their newer functions."""
    directory = tmp_path_factory.mktemp("old")
    for file in ("libstand_in_device.so", "libcuda.so.1", "libascendcl.so"):
        (directory / file).symlink_to(stand_ins() / file)
    for name in ("nccl", "hccl"):
        build_library(name, directory, "-DOLD")
    source = directory / "neighbour.c"
    source.write_text("int neighbour(void) { return 2; } int own_function(void) { return 3; }")
    for name in ("neighbour", "hidden"):
        compile_(source, *PLUG_IN, "-o", directory / f"lib{name}.so", compiler="gcc")
    linked = (f"-L{directory}", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-lneighbour")
    return c_program("look_ups", directory / "look_ups.so", *PLUG_IN, *linked)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_unrelated_look_ups_and_absent_functions_are_as_before(tmp_path, look_ups, activation):
    def answers(how):
        command, preload = in_python(how, f"a = ctypes.CDLL('{look_ups}')", "a.look_up()")
        result = run(command, {"LD_PRELOAD": preload}, cwd=tmp_path)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    untraced = answers(None)

    assert "opened: 1 1 1" in untraced
    assert "nccl ncclAlltoAll: nowhere" in untraced
    assert f"next own_function: {look_ups.parent}/libneighbour.so" in untraced
    assert answers(activation) == untraced


def test_a_child_forked_during_a_look_up_does_not_hang(tmp_path):
    program = c_program("forks_during_look_ups", tmp_path / "program")

    result = run([program], {"LD_PRELOAD": library_path()}, cwd=tmp_path)

    assert (result.returncode, result.stderr) == (0, "")


def test_a_process_that_never_communicates_starts_nothing(tmp_path):
    script = """
import ctypes, os, psutil
ctypes.CDLL("libnccl.so.2").ncclAllReduce, ctypes.CDLL("libhccl.so").HcclAllReduce
assert os.listdir("/proc/self/task") == [str(os.getpid())]
assert not any(".ring" in line for line in open("/proc/self/maps"))
token = os.environ["TEST_PROCESS_TOKEN"]
everyone = psutil.process_iter(["environ"])
assert sum(token in (p.info["environ"] or {}).values() for p in everyone) == 1
"""
    settings = {"LD_PRELOAD": library_path(), "PYTRACER_DEVICE_TIMING": 1}

    result = run(
        [sys.executable, "-c", script], {**stand_in_environment(tmp_path), **settings}, cwd=tmp_path
    )

    assert (result.returncode, result.stderr) == (0, "")
    assert not list(tmp_path.iterdir())


def test_disabled_tracing_hands_out_the_real_functions(tmp_path):
    script = """
import ctypes
nccl = ctypes.CDLL("libnccl.so.2")
hooked, plain = (ctypes.cast(f, ctypes.c_void_p).value for f in (nccl.ncclSend, nccl.ncclCommCount))
print(abs(hooked - plain) < 16384)
"""
    settings = {**stand_in_environment(tmp_path), "LD_PRELOAD": library_path()}

    outputs = [
        run([sys.executable, "-c", script], {**settings, "PYTRACER_DISABLE": off}).stdout
        for off in (0, 1)
    ]

    assert outputs == ["False\n", "True\n"]


def test_the_library_defines_no_function_of_nccl_or_hccl():
    symbols = subprocess.check_output(["nm", "-D", library_path()], text=True).lower()

    assert "pytracer_begin" in symbols
    assert "nccl" not in symbols
    assert "hccl" not in symbols

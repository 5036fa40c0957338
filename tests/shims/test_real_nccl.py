"""NVIDIA's own libnccl.so.2, as far as it goes without a GPU."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import pytracer
from pytracer.common.installation import library_path
from support.environments import CHECKOUT
from support.processes import run
from support.real_libraries import WITHOUT_GPU, real_nccl
from support.stand_ins import ACTIVATIONS, DOUBLES, PLUG_IN, c_program, compile_, in_python

FAILED_CALLS = [
    ("all_reduce", "bfloat16", 5, "ncclInvalidArgument"),
    ("broadcast", "int64", 6, "ncclInvalidArgument"),
    ("all_to_all", "uint8", None, "ncclInvalidArgument"),
    ("send", "float16", 8, "ncclInvalidArgument"),
]


@pytest.fixture(scope="module")
def nccl():
    return real_nccl()


@pytest.fixture(scope="module")
def headers(nccl, tmp_path_factory):
    """nccl.h needs two types of the CUDA toolkit."""
    directory = tmp_path_factory.mktemp("headers")
    wanted = re.findall(r"#include <(cuda\w+\.h)>", (nccl / "include/nccl.h").read_text())
    for name in wanted:
        (directory / name).touch()
    stream = "#include <stddef.h>\ntypedef struct CUstream_st* cudaStream_t;\n"
    event = "typedef struct CUevent_st* cudaEvent_t;\n"
    (directory / "cuda_runtime.h").write_text(stream + event)
    return "-isystem", nccl / "include", "-isystem", directory


@pytest.fixture(scope="module")
def build(nccl, headers):
    def build(output, *flags, linked=True):
        link = (f"-L{nccl}/lib", "-Wl,--no-as-needed", "-l:libnccl.so.2") if linked else ()
        own = (*headers, *flags, *link, f"-Wl,-rpath,{nccl}/lib")
        return c_program("without_device", output, *own, *(() if linked else ("-DON_HANDLE",)))

    return build


@pytest.fixture(scope="module")
def untraced(build, tmp_path_factory):
    answers = run([build(tmp_path_factory.mktemp("plain") / "program")], WITHOUT_GPU).stdout
    assert "ncclAllReduce 4\nAllReduce : comm argument is NULL" in answers
    assert "ncclGroupEnd 0\nncclGroupEnd 4\nncclGroupEnd 5\n" in answers
    assert "ncclCommInitRank 1\n" in answers
    return answers


def check_traced(command, preload, directory, untraced):
    settings = {**WITHOUT_GPU, "LD_PRELOAD": preload, "PYTRACER_PYTHON": sys.executable}
    result = run(command, {**settings, "PYTRACER_DEVICE_TIMING": 1}, cwd=directory)

    assert (result.returncode, result.stderr, result.stdout) == (0, "", untraced)
    trace = pytracer.load(directory / "traces")
    table = trace.collectives.select(["op", "dtype", "count_in", "error"])
    assert [tuple(row.values()) for row in table.to_pylist()] == FAILED_CALLS
    ends = [e.data for e in trace.ranks[0].named("comm_init") if e.data["state"] != "began"]
    assert [end["text"].partition(":")[0] for end in ends] == ["ncclUnhandledCudaError"] * 4
    assert pytracer.analyze(directory / "traces").verdict.kind == "comm_init"


@pytest.mark.parametrize("linked", [True, False], ids=["linked", "dlsym"])
def test_a_preloaded_program_gets_the_same_answers(tmp_path, build, untraced, linked):
    check_traced([build(tmp_path / "program", linked=linked)], library_path(), tmp_path, untraced)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("linked", [True, False], ids=["linked", "dlsym"])
def test_a_local_plug_in_gets_the_same_answers(tmp_path, build, untraced, linked, activation):
    plug_in = build(tmp_path / "a.so", *PLUG_IN, linked=linked)
    load = f"communicate = ctypes.CDLL('{plug_in}', os.RTLD_LOCAL).communicate"

    check_traced(*in_python(activation, load, "communicate()"), tmp_path, untraced)


def run_in_python(activation, load, use, directory):
    command, preload = in_python(activation, load, use)
    settings = {**WITHOUT_GPU, "LD_PRELOAD": preload, "PYTRACER_PYTHON": sys.executable}
    return run(command, settings, cwd=directory)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_ctypes_reaches_the_real_library_through_the_shim(tmp_path, nccl, activation):
    load = f"nccl = ctypes.CDLL('{nccl}/lib/libnccl.so.2')"
    use = "print(nccl.ncclBcast(None, 6, 4, 0, None, None), hasattr(nccl, 'HcclSend'))"

    result = run_in_python(activation, load, use, tmp_path)

    assert (result.stdout, result.stderr) == ("4 False\n", "")
    assert pytracer.load(tmp_path / "traces").collectives["op"].to_pylist() == ["broadcast"]


@pytest.mark.slow
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_what_an_old_release_lacks_stays_absent(tmp_path, activation):
    load = f"nccl = ctypes.CDLL('{real_nccl('nvidia-nccl-cu12==2.21.5')}/lib/libnccl.so.2')"
    use = "print(nccl.ncclSend(None, 6, 4, 0, None, None), hasattr(nccl, 'ncclAlltoAll'))"

    result = run_in_python(activation, load, use, tmp_path)

    assert (result.stdout, result.stderr) == ("4 False\n", "")
    assert pytracer.load(tmp_path / "traces").collectives["op"].to_pylist() == ["send"]


def test_the_shim_and_the_stand_in_agree_with_nccl_h(headers):
    shim = Path(__file__).parent / "prototypes/nccl.cpp"

    compile_("-std=c++17", "-fsyntax-only", *headers, f"-I{CHECKOUT}/csrc", shim)
    compile_("-std=c++17", "-fsyntax-only", *headers, "-DREAL_HEADER", DOUBLES / "nccl.cpp")


def test_every_hooked_name_exists_and_every_two_sided_transfer_is_hooked(nccl):
    hooked = set(re.findall(r"X\((nccl\w+)", (CHECKOUT / "csrc/nccl/api.h").read_text()))
    symbols = subprocess.check_output(["nm", "-D", nccl / "lib/libnccl.so.2"], text=True)
    header = (nccl / "include/nccl.h").read_text()
    on_streams = set(re.findall(r"ncclResult_t +(nccl\w+)\([^;]*cudaStream_t[^;]*;", header))

    assert hooked <= set(symbols.split())
    assert on_streams - hooked == {"ncclPutSignal", "ncclSignal", "ncclWaitSignal"}

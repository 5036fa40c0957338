"""The real CUDA build of torch without a GPU, and the real torch_npu on the stand-in CANN."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import pytracer
from pytracer.common.installation import library_path
from pytracer.common.linkage import nccl_linkage
from support.accelerator_jobs import Platform, check_scenario
from support.accelerator_scenarios import SCENARIOS
from support.environments import CHECKOUT, site_packages
from support.processes import JOBS, run
from support.real_libraries import (
    WITHOUT_GPU,
    cuda_torch,
    stand_in_cann,
    torch_npu,
    torch_npu_package,
)
from support.stand_ins import (
    ACTIVATIONS,
    TIMED,
    compile_,
    in_python,
    run_library_ranks,
)

pytestmark = pytest.mark.slow

# Calls ncclBcast as torch does, through its import slot, and names the file behind each slot.
READ_SLOTS = """
maps = [line.split() for line in open("/proc/self/maps")]
files = [(*(int(end, 16) for end in row[0].split("-")), row[-1]) for row in maps]
base = min(start for start, _, file in files if file.endswith("/libtorch_cuda.so"))
targets = {name: ctypes.c_uint64.from_address(base + at).value for name, at in SLOTS.items()}
pointer, size = ctypes.c_void_p, ctypes.c_size_t
types = (pointer, size, ctypes.c_int, ctypes.c_int, pointer, pointer)
assert ctypes.CFUNCTYPE(ctypes.c_int, *types)(targets["ncclBcast"])(None, 6, 7, 0, None, None) == 4
print(json.dumps({
    name: next(os.path.basename(file) for start, end, file in files if start <= target < end)
    for name, target in targets.items()
}))
"""


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_cuda_build_of_torch_binds_its_nccl_imports_to_the_shim(tmp_path, activation):
    torch_dir = site_packages(cuda_torch().parent) / "torch"
    relocations = subprocess.check_output(["readelf", "-rW", torch_dir / "lib/libtorch_cuda.so"])
    found = re.findall(r"(?m)^(\w+) .*JUMP_SLOT +0+ (nccl\w+)", relocations.decode())
    slots = {name: int(offset, 16) for offset, name in found}
    hooked = set(re.findall(r"X\((nccl\w+)", (CHECKOUT / "csrc/nccl/api.h").read_text()))
    command, preload = in_python(activation, "import json, torch", f"SLOTS = {slots}{READ_SLOTS}")
    settings = {"PYTRACER_PYTHON": sys.executable, **WITHOUT_GPU}

    result = run(
        [cuda_torch() / "python", *command[1:]], {**settings, "LD_PRELOAD": preload}, cwd=tmp_path
    )

    assert (result.returncode, result.stderr) == (0, "")
    assert len(hooked & slots.keys()) >= 18
    assert json.loads(result.stdout) == {
        name: Path(library_path()).name if name in hooked else "libnccl.so.2" for name in slots
    }
    assert pytracer.load(tmp_path / "traces").collectives["op"].to_pylist() == ["broadcast"]
    assert nccl_linkage(torch_dir) == "shared"


def test_the_hccl_shim_agrees_with_the_headers_of_torch_npu():
    include = torch_npu_package() / "include"
    headers = ("-isystem", include, "-isystem", include / "third_party/acl/inc")
    shim = Path(__file__).parent / "prototypes/hccl.cpp"

    compile_("-std=c++17", "-fsyntax-only", *headers, f"-I{CHECKOUT}/csrc", shim)


def npu_job(**env):
    command = [torch_npu() / "python", JOBS / "torch_on_npu.py"]
    return command, {"ranks": 3, "env": {**TIMED, "LD_LIBRARY_PATH": stand_in_cann(), **env}}


@pytest.mark.parametrize(
    ("preload", "env"),
    [(True, {}), (False, {"ACTIVATE_BY_IMPORT": 1}), (True, {"TASK_QUEUE_ENABLE": 0})],
    ids=["preload", "import", "no queue thread"],
)
def test_torch_npus_calls_are_each_reported_once(tmp_path, native_hook, preload, env):
    command, options = npu_job(**env)

    run_library_ranks(command, tmp_path, preload=preload, **options)

    report, trace = pytracer.analyze(tmp_path), pytracer.load(tmp_path)
    assert report.verdict.kind == "healthy", report
    rows = [row for row in trace.collectives.to_pylist() if row["rank"] == 1]
    assert [(row["layer"], row["op"]) for row in rows if row["op"] != "barrier"] == [
        *(("torch", op) for op in ("all_reduce", "all_reduce", "broadcast", "all_gather")),
        *(("torch", op) for op in ("reduce_scatter", "all_to_all", "all_reduce", "send")),
        ("hccl", "send"),  # torch_npu's batch_isend_irecv bypasses the dispatcher
        ("hccl", "recv"),
    ]
    assert len(rows) == 11
    assert all(row["device_ended_ns"] for row in rows)
    threads = set(trace.ranks[1].calls()["thread"])
    assert len(threads) == (1 if "TASK_QUEUE_ENABLE" in env else 2)


@pytest.mark.parametrize("order", ["before torch", "after torch"])
@pytest.mark.parametrize(
    "scenario", [s for s in SCENARIOS if "cuda" not in s.needs], ids=lambda s: s.name
)
def test_torch_npu_gets_the_verdicts_of_the_gpu(tmp_path, native_hook, scenario, order):
    settings = {"LD_LIBRARY_PATH": stand_in_cann(), "PYTRACER_STALL_AFTER": 3, "ACTIVATE": order}
    npu = Platform("npu", str(torch_npu() / "python"), settings)

    # The stand-in's teardown holds no rank, so one that gets there may have exited by the verdict.
    words = tuple(word for word in scenario.words if word != "destroy_process_group")

    print(check_scenario(npu, replace(scenario, words=words), tmp_path, "import"))

"""Builds the simulated GPU of tests/doubles/simgpu, for the CUDA build of torch and its NCCL."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

from support.accelerator_jobs import Platform
from support.environments import cached, check, locked, need_program, site_packages
from support.real_libraries import cuda_compiler_headers, cuda_torch
from support.stand_ins import DOUBLES, PLUG_IN, compile_, contents

SOURCES = DOUBLES / "simgpu"
_MISSING = """__attribute__((weak)) int {0}(void) {{
    fputs("simgpu: {0} is not simulated\\n", stderr);
    return 801;
}}
"""


def simulated_gpu():
    """A directory with libcuda.so.1 and libnvidia-ml.so.1."""
    nvidia = site_packages(cuda_torch().parent) / "nvidia"
    headers = ("-isystem", nvidia / "cu13/include", "-isystem", cuda_compiler_headers())

    def make(directory):
        directory.mkdir()
        need_program("gdb", "gdb")
        script, nccl = SOURCES / "nccl_layout.py", nvidia / "nccl/lib/libnccl.so.2"
        (directory / "nccl_layout.h").write_text(check("gdb", "-batch", "-nx", "-x", script, nccl))

        def object_of(source):
            made = directory / f"{source.stem}.o"
            options = ("-std=c++20", "-O2", "-fPIC", *headers, f"-I{directory}")
            compile_(*options, "-c", source, "-o", made)
            return made

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = {made.stem: made for made in pool.map(object_of, SOURCES.glob("*.cpp"))}
        _link(directory / "libnvidia-ml.so.1", objects.pop("nvml"))
        _link(directory / "libcuda.so.1", *objects.values(), _defaults(directory, headers))

    return cached("simgpu", (contents(SOURCES), nvidia), make)


def _link(library, *objects):
    options = f"-Wl,-Bsymbolic-functions,-soname,{library.name}"
    compile_(*PLUG_IN, options, *objects, "-o", library, "-ldl")


def _defaults(directory, headers):
    """Every function of the driver and the runtime exists, and says so if it is not simulated."""
    included = ("-include", "cuda.h", "-include", "cuda_runtime_api.h")
    declared = check("gcc", "-E", "-P", *headers, *included, "-xc", os.devnull)
    names = set(re.findall(r"(?:CUresult|cudaError_t) +(cu\w+) *\(", declared))
    source = directory / "missing.c"
    source.write_text("#include <stdio.h>\n" + "".join(map(_MISSING.format, sorted(names))))
    compile_("-c", "-fPIC", source, "-o", source.with_suffix(".o"), compiler="gcc")
    return source.with_suffix(".o")


def simulated_platform():
    python = str(cuda_torch() / "python")
    with locked("simgpu-hook"):
        check(
            python, "-c", "from support.contest import build_hook; build_hook()", cwd=DOUBLES.parent
        )
    return Platform("simgpu", python, simulated_environment())


def simulated_environment():
    """What puts a process of `cuda_torch()` on the simulated GPU."""
    built = simulated_gpu()
    return {
        "LD_PRELOAD": built / "libcuda.so.1",  # torch's own search path beats LD_LIBRARY_PATH
        "LD_LIBRARY_PATH": built,
        "PATH": f"{SOURCES}:{os.environ['PATH']}",  # for nvidia-smi
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": 1,
        "NCCL_RAS_ENABLE": 0,  # it listens on one fixed port for each host
        "NCCL_ALGO": "Ring",
        "NCCL_ALLGATHERV_ENABLE": 0,
        "NCCL_TOPO_FILE": SOURCES / "topology.xml",
    }

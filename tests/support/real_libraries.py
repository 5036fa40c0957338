"""NVIDIA's and Huawei's own wheels. They load without a device."""

import os
import re
import shutil
import sys

from support.environments import cached, check, pip_install, site_packages, with_packages
from support.stand_ins import DOUBLES, PLUG_IN, build_library, compile_, stand_ins

WITHOUT_GPU = {"CUDA_VISIBLE_DEVICES": "", "NCCL_SOCKET_IFNAME": "lo", "NCCL_RAS_ENABLE": 0}


def _unpacked(name, requirement, *options):
    def make(directory):
        pip_install(sys.executable, "--no-compile", "--target", directory, requirement, *options)

    return cached(name, (sys.version, requirement), make)


def real_nccl(requirement="nvidia-nccl-cu13==2.32.7"):
    """The directory with lib/libnccl.so.2 and include/nccl.h."""
    return _unpacked("nccl", requirement, "--no-deps") / "nvidia" / "nccl"


def cuda_torch():
    """The `bin` of an environment with the CUDA build of torch, and its NCCL. It takes 5 GB."""
    return with_packages("cuda-torch", torch=os.environ.get("SIMGPU_TORCH", "2.14.1"))


def cuda_compiler_headers():
    """Those that the runtime's own headers include, and that its wheel lacks."""
    return _unpacked("cuda-crt", "nvidia-cuda-crt==13.0.88", "--no-deps") / "nvidia/cu13/include"


def torch_npu(version="2.13.0"):
    """The `bin` of an environment with the release that matches the tests' torch."""
    return with_packages("torch-npu", "pyyaml", without_dependencies=(f"torch-npu=={version}",))


def torch_npu_package():
    return site_packages(torch_npu().parent) / "torch_npu"


_ONLY_LOADED = ("acl_op_compiler", "acl_tdt_channel", "ge_runner", "graph", "opapi")
_LOOKED_UP_BY_NAME = (
    *("aclSetCompileopt", "aclCreateTensor", "aclDestroyTensor"),
    *("aclnnInplaceOne", "aclnnInplaceOneGetWorkspaceSize"),
    *("aclrtSetDeviceSatMode", "aclrtSetSysParamOpt", "aclrtCtxSetSysParamOpt"),
    *("aclrtSetOpWaitTimeout", "aclrtSetOpExecuteTimeOut"),
    *("aclrtSetStreamFailureMode", "aclrtDestroyStreamForce"),
)


def stand_in_cann():
    """The stand-ins, with enough of the rest of CANN for torch_npu: mostly empty functions."""
    package = torch_npu_package()

    def make(directory):
        shutil.copytree(stand_ins(), directory, ignore=shutil.ignore_patterns("complete"))
        imports = check("nm", "-D", "-u", *package.glob("lib/*.so"), *package.glob("_C*.so"))
        names = {*re.findall(r" ((?:acl|rt|Msprof)\w+)", imports), *_LOOKED_UP_BY_NAME}
        empty = 'extern "C" __attribute__((weak)) long {}() {{ return 0; }}\n'
        (directory / "empty.cpp").write_text("".join(map(empty.format, sorted(names))))
        build_library("acl", directory, DOUBLES / "cann.cpp", directory / "empty.cpp")
        needed = (f"-L{directory}", "-Wl,--no-as-needed", "-lascendcl")
        for name in _ONLY_LOADED:
            compile_(*PLUG_IN, *needed, "-o", directory / f"lib{name}.so")

    return cached("stand-in-cann", (package, stand_ins(), _LOOKED_UP_BY_NAME), make)

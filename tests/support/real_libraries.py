"""NVIDIA's and Huawei's own wheels. They load without a device."""

import sys

from support.environments import cached, pip_install, with_packages

WITHOUT_GPU = {"CUDA_VISIBLE_DEVICES": "", "NCCL_SOCKET_IFNAME": "lo", "NCCL_RAS_ENABLE": 0}


def _unpacked(name, requirement, *options):
    def make(directory):
        pip_install(sys.executable, "--no-compile", "--target", directory, requirement, *options)

    return cached(name, (sys.version, requirement), make)


def real_nccl(requirement="nvidia-nccl-cu13==2.30.7"):
    """The directory with lib/libnccl.so.2 and include/nccl.h."""
    return _unpacked("nccl", requirement, "--no-deps") / "nvidia" / "nccl"


def cuda_torch():
    """A directory to put first on PYTHONPATH. It takes 5 GB."""
    return _unpacked("cuda-torch", "torch==2.14.1")


def torch_npu(version="2.13.0"):
    """The `bin` of an environment with the release that matches the tests' torch."""
    return with_packages("torch-npu", "pyyaml", without_dependencies=(f"torch-npu=={version}",))

"""The communication libraries and their devices. A new one is a row here, and a shim in csrc/."""

from collections import namedtuple

# Not a dataclass: every traced Python imports this as it starts.
Library = namedtuple(
    "Library",
    [
        "name",  # of its layer, of its file, and of torch's backend
        "device",  # as in `gpu:0`
        "visible",  # the variable that chooses devices
        "runtimes",  # the files in which a host waits for its device
        "variables",  # the prefixes of its settings
        "threads",  # how its threads' names begin
        "copies_bytes",  # so that the two ends of a copy may differ in dtype
        "health",  # the command that says what is wrong with a device
        "log_switch",  # what makes it log, or else
        "log_files",  # where it always does
    ],
)
LIBRARIES = {
    "nccl": Library(
        name="nccl",
        device="gpu",
        visible="CUDA_VISIBLE_DEVICES",
        runtimes=("libcuda",),
        variables=("NCCL", "CUDA"),
        threads=("pt_nccl", "NCCL "),
        copies_bytes=True,
        health="nvidia-smi -q -i {}; dmesg -T | grep Xid",
        log_switch="NCCL_DEBUG=INFO",
        log_files="",
    ),
    "hccl": Library(
        name="hccl",
        device="npu",
        visible="ASCEND_RT_VISIBLE_DEVICES",
        runtimes=("libascend", "libruntime.so", "libdrvdsmi"),
        variables=("HCCL", "ASCEND", "NPU"),
        threads=("hccl_watchdog",),
        copies_bytes=False,
        health="npu-smi info -t health -i {}",
        log_switch="",
        log_files="~/ascend/log/*/plog",
    ),
}
BY_DEVICE = {library.device: library for library in LIBRARIES.values()}
FILES = tuple(f"lib{name}" for name in LIBRARIES)
RUNTIMES = tuple(name for library in LIBRARIES.values() for name in library.runtimes)

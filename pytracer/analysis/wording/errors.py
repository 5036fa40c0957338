"""What to do about an exception that ended a rank, where its text tells."""

import re

from pytracer.analysis.model.log_meanings import MEANINGS
from pytracer.common.error_codes import CANN, any_of
from pytracer.common.message import N_, _

NPU_KERNEL = N_(
    "A kernel failed, often on an index out of range. ASCEND_LAUNCH_BLOCKING=1 shows which "
    "line launched it. If it is always the same card, have that checked."
)
LESS_HOST_MEMORY = N_(
    "Use less host memory (fewer data workers, sharded checkpoints, less offloading), or ask for "
    "more."
)
_CURES = {
    r"DataLoader worker.{0,40}signal: Killed|DefaultCPUAllocator|Cannot allocate memory|"
    r"^MemoryError": LESS_HOST_MEMORY,
    r"DataLoader worker.{0,40}signal: Bus|insufficient shared memory": N_(
        "That is often a full /dev/shm: enlarge it, or use fewer data workers."
    ),
    rf"(?i:out of memory)|EL0004|{any_of(CANN['npu_full'])}": N_(
        "Lower the batch size or the sequence length, or shard or checkpoint the model."
    ),
    rf"{any_of(CANN['npu_list'])}|Set visible device failed": MEANINGS["npu_list"].advice,
    any_of(CANN["npu_start"]): N_(
        "Check with npu-smi info that the card is healthy, is not held by another container, and "
        "has a driver that fits this CANN."
    ),
    any_of(CANN["npu_kernel"]): NPU_KERNEL,
    r"illegal memory access|device-side assert|misaligned address": N_(
        "A kernel failed, often on an index out of range. CUDA_LAUNCH_BLOCKING=1 shows which "
        "line launched it. If it is always the same GPU, have that checked."
    ),
    r"invalid device ordinal": N_(
        "Start no more ranks on a node than it has visible GPUs, and choose the device by "
        "LOCAL_RANK, not by the global rank."
    ),
    r"Expected to have finished reduction": N_(
        "Some parameters got no gradient on this rank, or it skipped a backward. Use every "
        "parameter in every step, or pass find_unused_parameters=True to DDP."
    ),
}
_SIZE = r"(\d{1,9}(?:\.\d+)?) ?([KMG]i)?[Bb]"
# As torch 1, torch 2 and torch_npu print them.
_TOTAL = rf"{_SIZE} total capacity|total capac\w+ of {_SIZE}"
_NOT_OF_OTHERS = (
    rf"{_SIZE}(?:ytes)? (?:is )?free",
    rf"{_SIZE} reserved in total|{_SIZE} is allocated by PyTorch",
    rf"{_SIZE} is reserved by PyTorch but unallocated",
)
_GIB = {"Gi": 1, "Mi": 2**-10, "Ki": 2**-20, None: 2**-30}
_MOST_OVERHEAD = 0.3  # of a card: the context, and the communication library's buffers


def cure_for(text: str) -> str:
    total = _gib(_TOTAL, text)
    free, own, spare = (_gib(pattern, text) for pattern in _NOT_OF_OTHERS)
    if total and own and (taken := total - free - own - spare) > _MOST_OVERHEAD * total:
        return _(
            "{taken:.0f} of the card's {total:.0f} GiB are neither free nor held by torch in this "
            "process, so a smaller batch will hardly help. {tool} shows what else uses it.",
            taken=taken,
            total=total,
            tool="npu-smi info" if "NPU" in text else "nvidia-smi",
        )
    return next((_(cure) for sign, cure in _CURES.items() if re.search(sign, text)), "")


def _gib(pattern: str, text: str) -> float:
    if (found := re.search(pattern, text)) is None:
        return 0
    number, unit = found.groups()[:2] if found[1] else found.groups()[2:]
    return float(number) * _GIB[unit]

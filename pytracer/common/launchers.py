"""Recognises launchers, and the ranks that they start, from commands and environments."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

_ELASTIC = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
_FORKING = (*_ELASTIC, "deepspeed", "deepspeed.launcher.launch", "accelerate", "llamafactory-cli")
SCHEDULER_CLIENTS = ("srun", "salloc", "sbatch", "qsub", "bsub")
REMOTE_LAUNCHERS = (*SCHEDULER_CLIENTS, "mpirun", "mpiexec", "orterun", "prterun")
_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


def is_python(command: Sequence[str]) -> bool:
    return bool(command) and os.path.basename(command[0]).startswith("python")


def program_of(command: Sequence[str]) -> str:
    """What a command runs: for Python, the script or the module."""
    words = list(command)
    if is_python(words):
        rest = (word for word in words[1:] if word == "-c" or not word.startswith("-"))
        if (first := next(rest, "-c")) != "-c":
            return os.path.basename(first)
    return os.path.basename(words[0]) if words else ""


def is_launcher(command: Sequence[str]) -> bool:
    return program_of(command) in (*_FORKING, *REMOTE_LAUNCHERS)


def is_elastic_launcher(command: Sequence[str]) -> bool:
    return program_of(command) in _ELASTIC


def mentions_forking_launcher(command: Sequence[str]) -> bool:
    """Whether ranks are the children of one Python process, also behind srun or a shell."""
    return any(os.path.basename(word) in _FORKING for word in command)


def assigned_rank(environment: Mapping[str, str]) -> tuple[int, int] | None:
    """The rank and world size that a launcher gave. A rank's children inherit them too."""
    # A batch script has the variables of task 0, though it is no task.
    in_script = environment.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in environment
    for names in _RANK_VARIABLES[: -1 if in_script else None]:
        rank, size = (environment.get(name, "") for name in names)
        if re.fullmatch(r"[0-9]{1,7}", rank) and re.fullmatch(r"[0-9]{1,7}", size):
            return int(rank), int(size)
    return None


def option(command: Sequence[str], name: str) -> str:
    """The value of `--name`, however its dashes and underscores are spelt."""
    for index, word in enumerate(command):
        flag, equals, value = word.partition("=")
        if flag.startswith("--") and flag[2:].replace("-", "_") == name:
            return value if equals else "".join(command[index + 1 : index + 2])
    return ""

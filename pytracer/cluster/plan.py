"""Where the job would meet, and as which node: from its command, its variables or Slurm."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile

from msgspec import Struct

from pytracer.common.errors import PytracerError
from pytracer.common.launchers import is_elastic_launcher, option, program_of

MOST_NODES = 1 << 14
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*|env", re.DOTALL)
# Each setting: the options of torchrun, deepspeed and accelerate, then the variables.
_SOURCES = {
    "nodes": ("nnodes num_nodes num_machines", "PET_NNODES NNODES SLURM_STEP_NUM_NODES"),
    "node_rank": ("node_rank machine_rank", "PET_NODE_RANK NODE_RANK SLURM_NODEID"),
    "address": ("master_addr main_process_ip", "PET_MASTER_ADDR MASTER_ADDR"),
    "port": ("master_port main_process_port", "PET_MASTER_PORT MASTER_PORT"),
    "per_node": ("nproc_per_node num_gpus", "PET_NPROC_PER_NODE NPROC_PER_NODE"),
    "endpoint": ("rdzv_endpoint", "PET_RDZV_ENDPOINT"),
    "backend": ("rdzv_backend", "PET_RDZV_BACKEND"),
    "id": ("rdzv_id", "PET_RDZV_ID RDZV_ID"),
}
_READ_NO_SLURM_VARIABLE = ("llamafactory-cli", "swift")


class Plan(Struct, frozen=True):
    nodes: int
    node_rank: int | None  # None where the rendezvous gives them out
    address: str
    port: int
    per_node: int  # 0 for one rank on each device
    backend: str  # of the rendezvous
    id: str

    @property
    def endpoint(self) -> str:
        return f"{self.address}:{self.port}"


def split_settings(command: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """A command may begin with `NAME=value`, as in a shell."""
    words = list(takewhile(_ASSIGNMENT.fullmatch, command))
    settings = dict(word.split("=", 1) for word in words if "=" in word)
    return settings, list(command[len(words) :])


def plan_of(command: Sequence[str], environment: Mapping[str, str]) -> Plan:
    start = next((n for n in range(len(command)) if is_elastic_launcher(command[n:])), None)
    if start is not None:  # torchrun reads no variable but its own
        environment = {name: own for name, own in environment.items() if name.startswith("PET_")}
    elif program_of(command) in _READ_NO_SLURM_VARIABLE:
        environment = {name: own for name, own in environment.items() if "SLURM" not in name}

    def text(name: str) -> str:
        flags, variables = map(str.split, _SOURCES[name])
        given = (*(option(command, flag) for flag in flags), *map(environment.get, variables))
        return next(filter(None, given), "").strip()

    backend = text("backend") or ("c10d" if "RDZV_ID" in environment else "static")
    address, port = text("address") or _first_slurm_node(environment), text("port") or "29500"
    if found := re.fullmatch(r"(\[.+\]|[^:]+)(?::(.*))?", text("endpoint")):
        address, port = found[1], found[2] or "29400"
    if "--standalone" in command:
        return Plan(1, 0, "127.0.0.1", 0, _ranks(text("per_node") or "1"), "static", "none")
    node_rank = _number("the node rank", text("node_rank") or "0", 0, MOST_NODES)
    return Plan(
        _number("the number of nodes", text("nodes").partition(":")[0] or "1", 1, MOST_NODES),
        node_rank if backend == "static" else None,
        address.strip("[]") or "127.0.0.1",
        _number("the master's port", port, 0, 65535),
        _ranks(text("per_node") or ("" if start is None else "1")),
        backend,
        text("id") or "none",
    )


def _ranks(text: str) -> int:
    is_automatic = text in ("", "auto", "gpu", "npu", "cpu")
    return 0 if is_automatic else _number("the number of ranks on a node", text, 1, 1024)


def _number(what: str, text: str, least: int, most: int) -> int:
    if not (re.fullmatch(r"[0-9]{1,9}", text) and least <= int(text) <= most):
        raise PytracerError(f"{what} must be a number from {least} to {most}, not {text!r}")
    return int(text)


def _first_slurm_node(environment: Mapping[str, str]) -> str:
    """Of a list such as `gpu[03-07,12],login1`."""
    listed = environment.get("SLURM_STEP_NODELIST", "")
    return re.sub(r"\[(\w+)[^\]]*\]", r"\1", listed).partition(",")[0]

"""Device health, from the vendors' tools. They hang on sick cards, so each has a time limit."""

from __future__ import annotations

import csv
import re
import shutil
from typing import Any

from pytracer.probe.children import ask
from pytracer.probe.npu_smi import parse_npu_smi

_NPU_SMI_HOMES = "/usr/local/sbin:/usr/local/bin:/usr/local/Ascend/driver/tools"
_GPU_FIELDS = "index,uuid,name,ecc.errors.uncorrected.volatile.total,temperature.gpu"
_GPU_FAULTS = ("requires reset", "is lost", "unknown error", "err!")
_LOST = re.compile(
    r"device handle for GPU ?(?:(?P<index>\d+): )?(?P<bus>[0-9a-f]+:[0-9a-f]+:[0-9a-f]+\.\d): "
    r"(?P<why>[^.\n]+)",
    re.IGNORECASE,
)
_SECONDS = 15


def device_tools() -> dict[str, str]:
    found = {
        "npu-smi": shutil.which("npu-smi") or shutil.which("npu-smi", path=_NPU_SMI_HOMES),
        "nvidia-smi": shutil.which("nvidia-smi"),
    }
    return {name: path for name, path in found.items() if path}


def read_devices(seconds: float = _SECONDS) -> list[dict[str, Any]]:
    """The data of a `devices` event for each tool that this host has."""
    reports = []
    for tool, path in device_tools().items():
        try:
            reports.append({"tool": tool, **_READERS[tool](path, seconds)})
        except OSError as error:
            reports.append({"tool": tool, "problem": f"{tool} cannot run: {error.strerror}"})
    return reports


def _npus(path: str, seconds: float) -> dict[str, Any]:
    answer = ask([path, "info"], seconds)
    devices = parse_npu_smi(answer.text.splitlines())
    return {"devices": devices, "problem": _problem("npu-smi", answer.status, seconds)}


def _gpus(path: str, seconds: float) -> dict[str, Any]:
    plain = "--format=csv,noheader,nounits"
    answer = ask([path, f"--query-gpu={_GPU_FIELDS}", plain], seconds)
    devices = {row[1]: _gpu(row) for row in _rows(answer.text, 5) if row[0].isdecimal()}
    if devices and answer.status is not None:
        users = ask([path, "--query-compute-apps=gpu_uuid,pid", plain], seconds)
        for uuid, pid in _rows(users.text, 2):
            if uuid in devices and pid.isdecimal():
                devices[uuid]["pids"].append(int(pid))
    lost = next((line for line in answer.text.splitlines() if "device handle" in line), "")
    problem = f"nvidia-smi says: {lost}" if lost else _problem("nvidia-smi", answer.status, seconds)
    return {
        "devices": [*devices.values(), *map(_lost_gpu, _LOST.finditer(answer.text))],
        "problem": problem,
    }


def _lost_gpu(found: re.Match[str]) -> dict[str, Any]:
    """Older releases give only its bus id."""
    id_ = f"gpu:{found['index'] or found['bus']}"
    return {"id": id_, "bus": found["bus"], "health": found["why"].strip(), "pids": []}


def _gpu(row: list[str]) -> dict[str, Any]:
    index, uuid, name, uncorrected, _ = row
    health = next((c.strip("[]") for c in row if any(f in c.lower() for f in _GPU_FAULTS)), "OK")
    if uncorrected.isdecimal() and int(uncorrected):
        health = f"{uncorrected} uncorrected ECC errors"
    return {"id": f"gpu:{index}", "uuid": uuid, "name": name, "health": health, "pids": []}


def _rows(text: str, width: int) -> list[list[str]]:
    rows = csv.reader(text.replace("\0", "").splitlines(), skipinitialspace=True)
    return [row for row in rows if len(row) == width]


def _problem(tool: str, status: int | None, seconds: float) -> str:
    if status is None:
        return f"{tool} did not answer in {seconds:g} s"
    return f"{tool} failed with status {status}" if status else ""


_READERS = {"npu-smi": _npus, "nvidia-smi": _gpus}

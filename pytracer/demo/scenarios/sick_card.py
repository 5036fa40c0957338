"""On Ascend, six cards hang where four work, and the list that should leave two out does not.

There is no NPU here: HCCL and npu-smi are stand-ins, in which cards 4 and 6 are sick.
"""

from __future__ import annotations

import os
import subprocess
import sys

from pytracer.collector.hook.build import find_compiler
from pytracer.common.errors import PytracerError
from pytracer.demo.stage import Node, Stage

KIND = "device_fault"
NEEDS = ()

_HEALTH = ("OK", "OK", "OK", "OK", "Warning", "OK", "Warning", "OK")
_LAUNCH = 'for r in 0 1 2 3 4 5; do RANK=$r LOCAL_RANK=$r WORLD_SIZE=6 "$@" & done; wait\n'


def play(stage: Stage) -> None:
    install_stand_ins(stage)
    environment = {
        "NPU_VISIBLE_DEVICES": "0,1,2,3,5,7",
        "LD_LIBRARY_PATH": f"{stage.directory}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":"),
        "PATH": f"{stage.directory}:{os.environ.get('PATH', os.defpath)}",
    }
    launch = stage.directory / "launch.sh"
    launch.write_text(_LAUNCH)
    stage.run(Node(["sh", launch.name, sys.executable, stage.copy("ascend.py")], environment))


def install_stand_ins(stage: Stage) -> None:
    source = stage.copy("stand_in_hccl.cpp")
    for library, part in (("libhccl.so", "-DHCCL"), ("libascendcl.so", "-DACL")):
        options = ["-shared", "-fPIC", part, f"-Wl,-soname,{library}", "-o", library, source]
        built = subprocess.run([*find_compiler(), *options], cwd=stage.directory)
        if built.returncode:
            raise PytracerError("the stand-in HCCL could not be compiled")
    rows = "".join(
        f"| {card}     910B3 | {health} | 90.0  40  0 / 0 |\n| 0 | 0000:0{card}:00.0 | 0  0 / 0 |\n"
        for card, health in enumerate(_HEALTH)
    )
    tool = stage.directory / "npu-smi"
    tool.write_text(f"#!/bin/sh\ncat <<END\n| NPU   Name | Health | Power(W) |\n{rows}END\n")
    tool.chmod(0o755)

"""A job says that it has submitted its task, and then nothing happens.

A stand-in scheduler on this machine takes the task, and never has the GPUs for it.
"""

from __future__ import annotations

import socket
import sys

from pytracer.demo.stage import LOOPBACK, Node, Stage

KIND = "never_launched"
NEEDS = ()


def play(stage: Stage) -> None:
    scheduler = stage.enter_context(socket.create_server((LOOPBACK, 0)))
    port = scheduler.getsockname()[1]
    stage.run(Node([sys.executable, stage.copy("submit.py"), LOOPBACK, str(port)]), abort_after=5)

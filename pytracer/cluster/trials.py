"""Has this node's ranks try a collective, within a deadline."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import queue
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from pytracer.cluster.cures import settings_of
from pytracer.cluster.wire import Standing, Try
from pytracer.probe.background import in_background

IMPORT_SECONDS = 120
_AFTER_AN_ERROR_SECONDS = 1


class Ranks:
    def __init__(self, python: str, environment: Mapping[str, str]):
        self.backend, self.devices, self.problem = "", 0, ""
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._errors = Path(self._scratch.name, "errors")
        self._ids = itertools.count()
        self._news: queue.Queue[dict[str, Any] | None] = queue.Queue()
        with self._errors.open("wb") as errors:
            self._server = subprocess.Popen(
                [python, "-c", Path(__file__).with_name("ranks.py").read_text()],
                env={
                    **environment,
                    "TORCHELASTIC_USE_AGENT_STORE": "False",
                    "PYTRACER_DISABLE": "1",
                },
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
        in_background(self._listen)

    @property
    def pid(self) -> int:
        return self._server.pid

    def survey(self) -> None:
        """Waits for torch to load."""
        (found,) = self._run([{}], IMPORT_SECONDS, bool)
        self.backend, self.devices = found.get("backend", ""), found.get("count", 0)
        if not self.backend:
            said = self._errors.read_text(errors="replace").strip().rpartition("\n")[2][:400]
            self.problem = found.get("error") or said or f"no answer in {IMPORT_SECONDS} s"

    def attempt(self, order: Try, seconds: float) -> list[list[Standing]]:
        settings = settings_of(order.cure, self.backend, order.interface)
        requests = []
        for part in order.parts:
            host = f"[{part.store_ip}]" if ":" in part.store_ip else part.store_ip
            store = f"file://{self._scratch.name}/store{next(self._ids)}"
            shared = {"backend": self.backend, "settings": settings, "world_size": part.world_size}
            shared["store"] = f"tcp://{host}:{part.store_port}" if host else store
            ranks = enumerate(part.devices, part.first_rank)
            requests += [{**shared, "rank": rank, "device": device} for rank, device in ranks]
        has_peers = len(order.parts) > 1
        found = iter(
            self._run(requests, seconds, lambda own: own.get("stage") == "done", has_peers)
        )
        return [[msgspec.convert(next(found), Standing) for _ in p.devices] for p in order.parts]

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._server.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # a sick driver may not let go
            self._server.wait(5)
        self._scratch.cleanup()

    def _run(
        self,
        requests: Sequence[dict[str, Any]],
        seconds: float,
        is_done: Callable[[dict[str, Any]], bool],
        outlasts_errors: bool = False,
    ) -> list[dict[str, Any]]:
        """What each rank last said. They stay until the next request."""
        states: dict[int, dict[str, Any]] = {next(self._ids): {} for _ in requests}
        line = json.dumps([{**own, "id": id_} for own, id_ in zip(requests, states, strict=True)])
        deadline = time.monotonic() + seconds
        with contextlib.suppress(OSError, queue.Empty):
            assert self._server.stdin
            os.write(self._server.stdin.fileno(), line.encode() + b"\n")
            while not all(is_done(own) or "error" in own for own in states.values()):
                if (news := self._news.get(timeout=max(deadline - time.monotonic(), 0))) is None:
                    self._news.put(None)
                    break
                if (own := states.get(news.pop("id"))) is not None:
                    own.update(news)
                    if "error" in news and not outlasts_errors:
                        deadline = min(deadline, time.monotonic() + _AFTER_AN_ERROR_SECONDS)
        return list(states.values())

    def _listen(self) -> None:
        for line in self._server.stdout or ():
            with contextlib.suppress(ValueError):  # a wrapper of Python may print too
                if isinstance(news := json.loads(line), dict) and "id" in news:
                    self._news.put(news)
        self._news.put(None)

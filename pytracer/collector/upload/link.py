"""The store's client, in a child: its crash, or its wait at exit, must not touch the job."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from pytracer.common.store import Entry, Store
from pytracer.probe.children import own_module, untraced_environment

_SLOW_SECONDS = 15


class Line:
    """One request at a time. The methods are those of `Store`."""

    def __init__(self, connection: Connection[Any, Any]):
        self.problem = ""  # of the last request
        self.asked_at: float | None = None
        self._connection, self._turn = connection, threading.Lock()

    def put(self, key: str, data: bytes) -> None:
        self._ask("put", key, data)

    def get(self, key: str) -> bytes:
        return bytes(self._ask("get", key))

    def delete(self, key: str) -> None:
        self._ask("delete", key)

    def entries(self, folder: str) -> list[Entry]:
        return list(self._ask("entries", folder))

    def _ask(self, *request: object) -> Any:
        with self._turn:
            self.asked_at = time.monotonic()
            try:
                self._connection.send(request)
                answer = self._connection.recv()
            except (EOFError, OSError):
                answer = OSError("its client has ended")
            self.asked_at = None
        if request[0] == "put":  # reading fails in a healthy store too, as an object is replaced
            self.problem = str(answer or "")
        if isinstance(answer, OSError):
            raise answer
        return answer


class Link:
    """Summaries have a line of their own, so that they never queue behind traces."""

    def __init__(self, url: str):
        self.url = url
        ours, theirs = zip(Pipe(), Pipe(), strict=True)
        descriptors = [end.fileno() for end in theirs]
        self._child = subprocess.Popen(
            own_module(__name__, url, *map(str, descriptors)),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=untraced_environment(),
            cwd="/",
            pass_fds=descriptors,
            start_new_session=True,
        )
        for end in theirs:
            end.close()
        self.summaries, self.traces = map(Line, ours)

    @property
    def problem(self) -> str:
        for line in (self.summaries, self.traces):
            if line.problem:
                return line.problem
        asked_at = self.summaries.asked_at
        is_slow = asked_at is not None and time.monotonic() - asked_at > _SLOW_SECONDS
        return f"no answer in {_SLOW_SECONDS} s" if is_slow else ""

    def close(self) -> None:
        self._child.kill()
        self._child.communicate()


def _serve(url: str, connection: Connection[Any, Any]) -> None:
    store = None
    with contextlib.suppress(EOFError, OSError), connection:
        while True:
            method, *arguments = connection.recv()
            try:
                store = store or Store(url)
                answer = getattr(store, method)(*arguments)
            except (OSError, ImportError) as error:
                answer = OSError(str(error))
            connection.send(answer)


def _main(url: str, *descriptors: str) -> None:
    # A scheduler signals every process of a job, and that is when the traces must leave the node.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    for descriptor in descriptors:
        threading.Thread(target=_serve, args=(url, Connection(int(descriptor)))).start()
    sys.stdin.read()  # until the collector has gone
    os._exit(0)


if __name__ == "__main__":
    _main(*sys.argv[1:])

"""What nodes say to each other. It is plain data of bounded size, checked by type."""

from __future__ import annotations

import json
import socket
import time
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from pytracer.cluster.plan import Plan
from pytracer.common.checks import Result

GREETING = b"pytracer doctor 1\n"  # the listener speaks first, so that no stranger is written to
MOST_BYTES = 1 << 18
_T = TypeVar("_T")
Port = Annotated[int, Meta(ge=0, le=65535)]
Count = Annotated[int, Meta(ge=0, le=1 << 24)]
Stage = Literal["start", "device", "meeting", "collective", "timing", "done"]


class Address(Struct, frozen=True):
    interface: str
    ip: str


class Hello(Struct, kw_only=True):
    host: str
    plan: Plan
    description: dict[str, Any]  # the data of a `process` event
    results: list[Result]  # of its own checks
    backend: str  # empty without torch
    ranks: Count
    cards: list[str]  # those of its ranks, as the machine numbers them
    tls: list[str]  # the states of its NPUs
    routed: Address  # by which it reaches the master
    chosen: dict[str, Address]  # by library
    probe_port: Port
    free_port: Port
    token: str
    is_master: bool = False
    misses_port: bool = False  # it came in by the spare one


class Target(Struct, frozen=True):
    ip: str
    port: Port
    token: str


class Dial(Struct, tag=True):
    targets: Annotated[list[Target], Meta(max_length=16)]


class Part(Struct):
    """A node's share of one collective."""

    store_ip: str  # empty if all its ranks are on this node
    store_port: Port
    first_rank: Count
    world_size: Count
    devices: Annotated[list[Count], Meta(max_length=1024)]


class Try(Struct, tag=True):
    parts: Annotated[list[Part], Meta(max_length=512)]
    cure: str = ""  # its name in cures.py; no variable comes from a peer
    interface: str = ""


class Finish(Struct, tag=True):
    results: list[Result]


class Standing(Struct):
    """How far one rank got."""

    stage: Stage = "start"
    error: str = ""
    bytes_per_second: float = 0


class Reply(Struct):
    free_port: Port
    dialled: list[str] = []  # why each target was not reached
    standings: list[list[Standing]] = []


Order = Dial | Try | Finish


def send(line: socket.socket, message: object) -> None:
    plain = msgspec.to_builtins(message, enc_hook=str.__str__)
    data = json.dumps(plain, ensure_ascii=False).encode(errors="replace")
    line.sendall(len(data).to_bytes(4, "big") + data)


def receive(line: socket.socket, kind: type[_T] | Any, seconds: float) -> _T:
    """Raises OSError for whatever is not such a message, in time."""
    deadline = time.monotonic() + seconds
    size = int.from_bytes(read_exactly(line, 4, deadline), "big")
    if size > MOST_BYTES:
        raise OSError(f"a message of over {MOST_BYTES} bytes")
    try:
        message: _T = msgspec.json.decode(read_exactly(line, size, deadline), type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise OSError(f"a malformed message: {error}") from None
    return message


def read_exactly(line: socket.socket, size: int, deadline: float) -> bytes:
    data = b""
    while len(data) < size:
        line.settimeout(max(deadline - time.monotonic(), 0.001))
        if not (piece := line.recv(size - len(data))):
            raise ConnectionError("the connection was closed")
        data += piece
    return data


def call(host: str, port: int, greeting: bytes, seconds: float) -> socket.socket:
    line = socket.create_connection((host, port), seconds)
    try:
        if read_exactly(line, len(greeting), time.monotonic() + seconds) != greeting:
            raise OSError("another program answers")
    except OSError:
        line.close()
        raise
    return line


def reason(error: OSError) -> str:
    return error.strerror or str(error)

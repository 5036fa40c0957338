"""Records the making and destroying of process groups, and with that who this rank is.

Only functions that torch calls through its own module are wrapped, so it does not matter which
names the job imported before tracing began.
"""

from __future__ import annotations

import hashlib
import inspect
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qs, urlparse
from weakref import WeakSet

from pytracer.capture import endings, native, watchdog_status
from pytracer.capture.harmless import harmless, wrap
from pytracer.capture.introduction import introduce
from pytracer.common.ranges import fold
from pytracer.common.redaction import redact_text

Bind = Callable[[Any, int, int], None]  # a group, and its ids for CPU and for device tensors


class GroupTracker:
    def __init__(self, distributed: Any, become_rank: Callable[[], Bind]):
        self._distributed = distributed
        self._c10d = distributed.distributed_c10d
        self._become_rank = become_rank
        self._helper: Any = None
        self._thread = threading.local()
        self._forget()

    def install(self) -> None:
        os.register_at_fork(after_in_child=self._forget)
        wrap(self._c10d, "rendezvous", self._rendezvous)
        self.wrap_helper()
        for name in ("split_group", "shrink_group"):
            self._wrap_public(name, self._derive_group)
        self._wrap_public("destroy_process_group", self._destroy)
        if self._distributed.is_initialized():
            self._announce_rank(self._distributed.get_rank(), self._distributed.get_world_size())
            self._adopt_groups(mid_life=True)

    def wrap_helper(self) -> None:
        """Again after torch_npu is imported: some releases assign a copy of their own."""
        if self._c10d._new_process_group_helper is not self._helper:
            wrap(self._c10d, "_new_process_group_helper", self._new_group)
            self._helper = self._c10d._new_process_group_helper

    def _wrap_public(self, name: str, around: Callable[..., Any]) -> None:
        wrap(self._c10d, name, around)
        if hasattr(self._distributed, name):
            setattr(self._distributed, name, getattr(self._c10d, name))

    def _forget(self) -> None:
        self._bind: Bind | None = None
        self._identity: tuple[int, int] | None = None
        self._store = ""
        self._in_rendezvous = False
        self._groups_made = 0
        self._occurrences: Counter[str] = Counter()
        self._described: WeakSet[Any] = WeakSet()

    def _rendezvous(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._enter_rendezvous(*args, **kwargs)
        try:
            yield from original(*args, **kwargs)
        except Exception as error:
            self._in_rendezvous = False
            _phase("init_process_group", "failed", text=redact_text(str(error))[:1000])
            raise

    @harmless
    def _enter_rendezvous(self, url: str, rank: int = -1, world_size: int = -1, **_: Any) -> None:
        address = urlparse(url)
        query = {key: values[0] for key, values in parse_qs(address.query).items()}
        self._store = str(address.port or address.path or os.environ.get("MASTER_PORT", ""))
        if rank < 0:
            rank = int(query.get("rank") or os.environ.get("RANK") or -1)
        if world_size < 0:
            world_size = int(query.get("world_size") or os.environ.get("WORLD_SIZE") or 0)
        if rank >= 0:
            self._announce_rank(rank, world_size)
        self._in_rendezvous = True
        host = address.hostname or os.environ.get("MASTER_ADDR", "")
        endpoint = self._store if address.scheme == "file" else f"{host}:{self._store}"
        _phase("init_process_group", "began", endpoint=endpoint)

    def _new_group(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if getattr(
            self._thread, "in_helper", False
        ):  # its replacement has called our first wrapper
            return original(*args, **kwargs)
        given = self._enter_new_group(original, args, kwargs) or {}
        is_default = not given.get("global_ranks_in_group")
        with _ending_phase("init_process_group" if is_default else "new_group"):
            self._thread.in_helper = True
            try:
                result = original(*args, **kwargs)
            finally:
                self._thread.in_helper = False
            self._leave_new_group(result, given)
        return result

    @harmless
    def _enter_new_group(self, original: Any, args: Any, kwargs: Any) -> dict[str, Any]:
        given = dict(inspect.signature(original).bind(*args, **kwargs).arguments)
        members = given["global_ranks_in_group"]
        if members:
            # A hashed name means that only the members make this call.
            local = not str(given.get("group_name", "")).isdigit()
            self._groups_made += not local
            _phase(
                "new_group", "began", ordinal=self._groups_made, ranks=fold(members), local=local
            )
            return given
        if given["group_rank"] >= 0:
            self._announce_rank(given["group_rank"], given["group_size"])
        if not self._in_rendezvous:
            _phase("init_process_group", "began")
        self._in_rendezvous = False
        self._groups_made = 0
        return given

    @harmless
    def _leave_new_group(self, result: Any, given: dict[str, Any]) -> None:
        group = result[0]
        if not isinstance(group, self._distributed.ProcessGroup):
            return
        members = given["global_ranks_in_group"]
        if not members:
            self._announce_rank(group.rank(), group.size())
        description = given.get("group_desc") if members else "default_pg"
        self._describe(group, members or range(group.size()), description, mid_life=False)

    def _derive_group(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        self._adopt_groups(mid_life=False)
        return result

    def _destroy(self, original: Callable[..., Any], /, group: Any = None, **kwargs: Any) -> Any:
        whole_world = group is None or group is self._c10d.GroupMember.WORLD
        if self._identity is None or not whole_world:
            return original(group, **kwargs)
        endings.record(sys.exc_info()[1])  # from `finally`, and it may never return
        _phase("destroy_process_group", "began")
        with _ending_phase("destroy_process_group"):
            return original(group, **kwargs)

    @harmless
    def _announce_rank(self, rank: int, world_size: int) -> None:
        if self._identity != (rank, world_size):
            self._identity = (rank, world_size)
            native.library().pytracer_rank_is_named()
            native.event("rank", rank=rank, world_size=world_size, store=self._store)
            introduce()
        if self._bind is None:
            self._bind = self._become_rank()

    @harmless
    def _adopt_groups(self, mid_life: bool) -> None:
        for group, indices in list(self._c10d._world.pg_group_ranks.items()):
            if isinstance(group, self._distributed.ProcessGroup) and group not in self._described:
                is_default = group is self._c10d.GroupMember.WORLD
                description = "default_pg" if is_default else getattr(group, "group_desc", "")
                self._describe(group, sorted(indices, key=indices.get), description, mid_life)

    def _describe(self, group: Any, members: Sequence[int], text: Any, mid_life: bool) -> None:
        if self._bind is None:
            return
        world = self._c10d._world
        name, ranks = str(world.pg_names.get(group, "")), fold(members)
        identity = f"{name}/{hashlib.sha256(ranks.encode()).hexdigest()[:10]}"
        self._occurrences[identity] += 1
        self._described.add(group)
        backends = backends_of(self._distributed, group)
        # Each backend has an order of calls of its own, and a job may use both at once.
        ids = {own: native.library().pytracer_new_group() for own in sorted({*backends.values()})}
        device = next((device for device in backends if device != "cpu"), "cpu")
        on_cpu, on_device = backends.get("cpu", backends[device]), backends[device]
        for backend, served in {on_cpu: "cpu", on_device: device}.items():
            missed = _calls_so_far(group, served) if mid_life else 0
            cpu_side = backend != on_device
            native.event(
                "group",
                id=ids[backend],
                # Ranks that began tracing at different points must not be compared.
                key=f"{identity}/{self._occurrences[identity]}/{missed}{'/cpu' * cpu_side}",
                name=name,
                description="" if text in (None, "undefined") else text,
                backend=backend,
                size=len(members),
                index=group.rank(),
                ranks=ranks,
                aligned=missed >= 0,
                **({"cpu_side": True} if cpu_side else {}),
            )
        self._bind(group, ids[on_cpu], ids[on_device])
        if "nccl" in on_device:
            watchdog_status.follow(sys.modules["torch"], group, ids[on_device])


def backends_of(distributed: Any, group: Any) -> dict[str, str]:
    """By type of device, from a text such as `cpu:gloo,cuda:nccl`."""
    pairs = (pair.rpartition(":") for pair in str(distributed.get_backend_config(group)).split(","))
    return {device: backend for device, _, backend in pairs}


def _calls_so_far(group: Any, device: str) -> int:
    try:
        backend = group._get_backend(sys.modules["torch"].device(device))
        return int(backend._get_sequence_number_for_group())
    except (RuntimeError, AttributeError):
        return -1


@harmless
def _phase(name: str, state: str, **details: object) -> None:
    site = native.library().pytracer_site() if state == "began" else 0
    native.event("phase", name=name, state=state, site=site, **details)


@contextmanager
def _ending_phase(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _phase(name, "failed", text=redact_text(str(error))[:1000])
        raise
    _phase(name, "ended")

"""The dispatcher hook in Python, for when the native one is not built.

It records the same calls, but sees a call end only when Python waits on it. A callback on the
future would take the GIL on gloo's thread, which aborts a process that is shutting down.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary, finalize

from pytracer.capture import native
from pytracer.capture.boxes import address, address_in
from pytracer.capture.groups import Bind, backends_of
from pytracer.capture.harmless import harmless, warn_of
from pytracer.capture.native import NativeCall
from pytracer.capture.quick_reader import QuickReader, load_quick_reader
from pytracer.capture.signature import Signature, dtype_of
from pytracer.trace.vocabulary import NO_PEER, Flag, Mark, Op

_MOST_UNWAITED = 4096
_IN_BACKWARD, _RECV = Flag.IN_BACKWARD.value, Op.RECV.value
_TALK_AT_ONCE = (Op.SEND, Op.RECV, Op.REDUCE_SCATTER, Op.MONITORED_BARRIER)
_Side = tuple[int, bool, int]  # of a group, for CPU or device tensors: its id, on gloo, its size


def install(torch: Any) -> Bind:
    hook = _Hook(torch)
    for schema in torch._C._jit_get_all_schemas():
        if schema.name.startswith("c10d::") and Signature(schema).group is not None:
            hook.register(schema)
    hook.watch_waits(torch.distributed.Work)
    return hook.bind


class _Hook:
    def __init__(self, torch: Any):
        self._torch = torch
        self._recorder = native.library()
        self._library = torch.library.Library("c10d", "IMPL")
        self._keys = torch._C.DispatchKey
        self._below = torch._C._dispatch_keyset_full_after(self._keys.BackendSelect)
        self._groups: WeakKeyDictionary[Any, tuple[_Side, _Side]] = WeakKeyDictionary()
        self._by_address: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._unwaited: dict[int, tuple[int, NativeCall | None]] = {}
        self._sides_by_address: dict[int, tuple[_Side, _Side]] = {}
        self._quick: QuickReader | None = None
        self._has_sought_quick = False
        # The quick reader has these too, without the cost of ctypes.
        self._marks: Any = self._recorder
        self._address: Callable[[Any], int] = address
        self._unbox_work = getattr(torch.distributed.Work, "unbox", None)
        self._unbox_group = getattr(torch.distributed.ProcessGroup, "unbox", self._group_at)
        self._unseen, self._tensor = torch._C.DisableTorchFunction, torch.Tensor
        self._graph_task = torch._C._current_graph_task_id

    def bind(self, group: Any, on_cpu: int, on_device: int) -> None:
        backends = backends_of(self._torch.distributed, group)
        only_gloo = set(backends.values()) == {"gloo"}
        gloo_on_cpu, size = backends.get("cpu") == "gloo", group.size()
        self._groups[group] = (on_cpu, gloo_on_cpu, size), (on_device, only_gloo, size)
        self._by_address[address(group)] = group
        self._sides_by_address[address(group)] = self._groups[group]
        finalize(group, self._sides_by_address.pop, address(group), None).atexit = False
        if not self._has_sought_quick:
            self._has_sought_quick = True
            if quick := load_quick_reader(self._torch, group, self._sides_by_address):
                self._quick, self._marks, self._address = quick, quick, quick.address

    def register(self, schema: Any) -> None:
        packet = getattr(self._torch.ops.c10d, schema.name.removeprefix("c10d::"))
        op = getattr(packet, schema.overload_name or "default")
        signature, redispatch = Signature(schema), _redispatch_of(op)
        kernel = self._kernel(signature, redispatch or op._op_dk, takes_keyset=bool(redispatch))

        def by_device(*arguments: Any) -> Any:
            tensor = _first_tensor(arguments)
            device = self._key_name(tensor.device.type)
            key = getattr(self._keys, ("Sparse" if tensor.is_sparse else "") + device)
            return kernel(key, *arguments)

        self._recorder.pytracer_set_hook_frames(1 if redispatch else 2)
        if redispatch:
            self._library.impl(op, kernel, "BackendSelect", with_keyset=True)
        else:
            self._library.impl(op, by_device, "BackendSelect")

    def _key_name(self, device: str) -> str:
        if device == self._torch._C._get_privateuse1_backend_name():
            return "PrivateUse1"
        return "Meta" if device == "meta" else device.upper()

    def _kernel(self, signature: Signature, real: Any, takes_keyset: bool) -> Callable[..., Any]:
        plan, graph_task = signature.plan, self._graph_task
        keys_below: dict[int, Any] = {}

        def kernel(keys: Any, *arguments: Any) -> Any:
            quick, call = self._quick, None
            if takes_keyset and quick:
                bits = quick.bits_of(keys)
                keys = keys_below.get(bits) or keys_below.setdefault(bits, keys & self._below)
            elif takes_keyset:
                keys = keys & self._below
            if entered := quick and quick.enter(plan, arguments, graph_task() != -1):
                id_, on_gloo = entered
            else:
                call, on_gloo = self._described(signature, arguments)
                id_ = self._recorder.pytracer_enter_op(call) if call else 0
            if not id_:
                return real(keys, *arguments)
            try:
                result = real(keys, *arguments)
            except Exception as error:
                self._note_failure(id_, error, *self._described(signature, arguments))
                raise
            finally:
                self._marks.pytracer_leave_op()
            if on_gloo:
                self._expect_wait(id_, call, result[-1] if type(result) is tuple else result)
            return result

        return kernel

    def _note_failure(
        self, id_: int, error: Exception, call: NativeCall | None, on_gloo: bool
    ) -> None:
        self._recorder.pytracer_fail(id_, -1, native.encode(str(error)))
        bad_argument = isinstance(error, (ValueError, TypeError))
        if call and (bad_argument or (on_gloo and call.op not in _TALK_AT_ONCE)):
            self._recorder.pytracer_reject(id_, call)

    def _described(self, signature: Signature, arguments: Any) -> tuple[NativeCall | None, bool]:
        try:
            with self._unseen():  # tensor subclasses and modes must not see our questions
                return self._describe(signature, arguments)
        except Exception as error:
            warn_of("describing a call", error)
            return None, False

    def _describe(self, signature: Signature, arguments: Any) -> tuple[NativeCall | None, bool]:
        tensor = _first_tensor(arguments)
        if tensor is not None and self._is_meta(tensor):
            return None, False
        group = self._unbox_group(arguments[signature.group])
        if group is None or (known := self._groups.get(group)) is None:
            return None, False
        on_device = tensor is not None and not tensor.is_cpu
        id_, has_gloo, size = known[on_device]
        call = signature.read(arguments, id_, size, 0 if self._graph_task() == -1 else _IN_BACKWARD)
        if self._quick and signature.plan and tensor is not None:
            self._quick.learn_dtype(tensor, dtype_of(tensor.dtype))
        if on_device and not has_gloo:
            call.tag = 0  # NCCL and HCCL match messages by order alone
        return call, has_gloo and not on_device

    def _is_meta(self, tensor: Any) -> bool:
        if tensor.is_meta:
            return True
        may_be_fake = type(tensor) is not self._tensor
        return may_be_fake and self._torch._C._dispatch_keys(tensor).has(self._keys.Meta)

    def _expect_wait(self, id_: int, call: NativeCall | None, boxed: Any) -> None:
        if boxed is None:
            self._recorder.pytracer_mark(id_, Mark.DONE, 0)
            return
        if len(self._unwaited) >= _MOST_UNWAITED:
            self._unwaited.clear()
        try:
            if self._quick:
                self._unwaited[self._quick.address_in(boxed)] = id_, call
            elif self._unbox_work is None:
                self._unwaited[address_in(boxed)] = id_, call
            elif (work := self._unbox_work(boxed)) is not None:
                self._unwaited[address(work)] = id_, call
        except Exception as error:
            warn_of("following a Work", error)

    def _group_at(self, boxed: Any) -> Any:
        return self._by_address.get(address_in(boxed))

    def watch_waits(self, work_class: Any) -> None:
        original, recorder, unwaited = work_class.wait, self._recorder, self._unwaited

        @functools.wraps(original)
        def wait(work: Any, /, *args: Any, **kwargs: Any) -> Any:
            id_, call = unwaited.pop(self._address(work), (0, None))
            if not id_:
                return original(work, *args, **kwargs)
            self._marks.pytracer_watch_wait(id_)
            finished = False
            try:
                finished = original(work, *args, **kwargs)
            except Exception as error:
                # A wait with a limit of its own gives up without ending the call.
                if (args or kwargs) and not work.is_completed():
                    unwaited[address(work)] = (id_, call)
                else:
                    recorder.pytracer_fail(id_, -1, native.encode(str(error)))
                raise
            finally:
                if call and finished and call.op == _RECV and call.peer == NO_PEER:
                    self._resolve_source(id_, call, work)
                self._marks.pytracer_end_wait(id_, bool(finished))
            return finished

        work_class.wait = wait

    @harmless
    def _resolve_source(self, id_: int, call: NativeCall, work: Any) -> None:
        self._recorder.pytracer_resolve_source(id_, call.group, work._source_rank(), call.tag)


def _redispatch_of(op: Any) -> Any:
    """None in an old torch. `op.redispatch` only passes its arguments on to this."""
    return op._handle.redispatch_boxed if hasattr(op, "redispatch") else None


def _first_tensor(value: Any) -> Any:
    for item in value:
        tensor = _first_tensor(item) if type(item) is list else item
        if hasattr(tensor, "numel"):
            return tensor
    return None

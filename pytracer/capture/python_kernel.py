"""The dispatcher hook in Python, for when the native one is not built.

It records the same calls, but sees a call end only when Python waits on it. A callback on the
future would take the GIL on gloo's thread, which aborts a process that is shutting down.
"""

from __future__ import annotations

import functools
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from pytracer.capture import native
from pytracer.capture.boxes import address, address_in
from pytracer.capture.groups import Bind, backends_of
from pytracer.capture.harmless import harmless, warn_of
from pytracer.capture.native import NativeCall
from pytracer.capture.signature import Signature
from pytracer.trace.vocabulary import NO_PEER, Flag, Mark, Op

_MOST_UNWAITED = 4096
_OWN_FRAMES = 2  # the kernel and _call
_IN_BACKWARD, _WAIT_ENDED, _RECV = Flag.IN_BACKWARD.value, Mark.WAIT_ENDED.value, Op.RECV.value
_TALK_AT_ONCE = (Op.SEND, Op.RECV, Op.REDUCE_SCATTER, Op.MONITORED_BARRIER)
_Side = tuple[int, bool, int]  # of a group, for CPU or device tensors: its id, on gloo, its size


def install(torch: Any) -> Bind:
    hook = _Hook(torch)
    native.library().pytracer_set_hook_frames(_OWN_FRAMES)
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
        self._unwaited: dict[int, tuple[int, NativeCall]] = {}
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

    def register(self, schema: Any) -> None:
        packet = getattr(self._torch.ops.c10d, schema.name.removeprefix("c10d::"))
        op = getattr(packet, schema.overload_name or "default")
        signature, redispatch = Signature(schema), _redispatch_of(op)

        def with_keys(keys: Any, *arguments: Any) -> Any:
            return self._call(signature, arguments, redispatch, keys & self._below)

        def by_device(*arguments: Any) -> Any:
            tensor = _first_tensor(arguments)
            device = self._key_name(tensor.device.type)
            key = getattr(self._keys, ("Sparse" if tensor.is_sparse else "") + device)
            return self._call(signature, arguments, op._op_dk, key)

        if redispatch:
            self._library.impl(op, with_keys, "BackendSelect", with_keyset=True)
        else:
            self._library.impl(op, by_device, "BackendSelect")

    def _key_name(self, device: str) -> str:
        if device == self._torch._C._get_privateuse1_backend_name():
            return "PrivateUse1"
        return "Meta" if device == "meta" else device.upper()

    def _call(self, signature: Signature, arguments: Any, real: Any, keys: Any) -> Any:
        recorder = self._recorder
        try:
            with self._unseen():  # tensor subclasses and modes must not see our questions
                call, on_gloo = self._describe(signature, arguments)
        except Exception as error:
            call, on_gloo = None, False
            warn_of("describing a call", error)
        if call is None or not (id_ := recorder.pytracer_enter_op(call)):
            return real(keys, *arguments)
        try:
            result = real(keys, *arguments)
        except Exception as error:
            recorder.pytracer_fail(id_, -1, native.encode(str(error)))
            bad_argument = isinstance(error, (ValueError, TypeError))
            if bad_argument or (on_gloo and call.op not in _TALK_AT_ONCE):
                recorder.pytracer_reject(id_, call)
            raise
        finally:
            recorder.pytracer_leave_op()
        if on_gloo:
            self._expect_wait(id_, call, result[-1] if type(result) is tuple else result)
        return result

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
        if on_device and not has_gloo:
            call.tag = 0  # NCCL and HCCL match messages by order alone
        return call, has_gloo and not on_device

    def _is_meta(self, tensor: Any) -> bool:
        if tensor.is_meta:
            return True
        may_be_fake = type(tensor) is not self._tensor
        return may_be_fake and self._torch._C._dispatch_keys(tensor).has(self._keys.Meta)

    def _expect_wait(self, id_: int, call: NativeCall, boxed: Any) -> None:
        if boxed is None:
            self._recorder.pytracer_mark(id_, Mark.DONE, 0)
            return
        if len(self._unwaited) >= _MOST_UNWAITED:
            self._unwaited.clear()
        try:
            if self._unbox_work is None:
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
            id_, call = unwaited.pop(address(work), (0, None))
            if call is None:
                return original(work, *args, **kwargs)
            recorder.pytracer_watch_wait(id_)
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
                if finished and call.op == _RECV and call.peer == NO_PEER:
                    self._resolve_source(id_, call, work)
                recorder.pytracer_mark(id_, _WAIT_ENDED, bool(finished))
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

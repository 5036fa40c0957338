"""The dispatcher hook in Python, for when the native one is not built.

It records the same calls, but sees a call end only when Python waits on it. A callback on the
future would take the GIL on gloo's thread, which aborts a process that is shutting down.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from pytracer.capture import native
from pytracer.capture.boxes import address, address_in
from pytracer.capture.groups import Bind, backends_of
from pytracer.capture.harmless import harmless, wrap
from pytracer.capture.native import NativeCall
from pytracer.capture.signature import Signature
from pytracer.trace.vocabulary import NO_PEER, Flag, Layer, Mark, Op

_MOST_UNWAITED = 4096
_OWN_FRAMES = 4  # the kernel, _call, and _begin with its guard
_TALK_AT_ONCE = (Op.SEND, Op.RECV, Op.REDUCE_SCATTER, Op.MONITORED_BARRIER)


def install(torch: Any) -> Bind:
    hook = _Hook(torch)
    native.library().pytracer_set_hook_frames(_OWN_FRAMES)
    for schema in torch._C._jit_get_all_schemas():
        if schema.name.startswith("c10d::") and Signature(schema).group is not None:
            hook.register(schema)
    wrap(torch.distributed.Work, "wait", hook.wait)
    return hook.bind


class _Hook:
    def __init__(self, torch: Any):
        self._torch = torch
        self._recorder = native.library()
        self._library = torch.library.Library("c10d", "IMPL")
        self._keys = torch._C.DispatchKey
        self._below = torch._C._dispatch_keyset_full_after(self._keys.BackendSelect)
        # For CPU and for device tensors: the id, and whether gloo serves them.
        self._groups: WeakKeyDictionary[Any, tuple[tuple[int, bool], ...]] = WeakKeyDictionary()
        self._can_unbox = hasattr(torch.distributed.Work, "unbox")
        self._by_address: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._unwaited: dict[int, tuple[int, NativeCall]] = {}

    def bind(self, group: Any, on_cpu: int, on_device: int) -> None:
        backends = backends_of(self._torch.distributed, group)
        only_gloo = set(backends.values()) == {"gloo"}
        self._groups[group] = (on_cpu, backends.get("cpu") == "gloo"), (on_device, only_gloo)
        self._by_address[address(group)] = group

    def register(self, schema: Any) -> None:
        packet = getattr(self._torch.ops.c10d, schema.name.removeprefix("c10d::"))
        op = getattr(packet, schema.overload_name or "default")
        signature = Signature(schema)

        def with_keys(keys: Any, *arguments: Any) -> Any:
            below = keys & self._below
            return self._call(signature, arguments, op.redispatch, below)

        def by_device(*arguments: Any) -> Any:
            tensor = _first_tensor(arguments)
            device = self._key_name(tensor.device.type)
            key = getattr(self._keys, ("Sparse" if tensor.is_sparse else "") + device)
            return self._call(signature, arguments, op._op_dk, key)

        if hasattr(op, "redispatch"):
            self._library.impl(op, with_keys, "BackendSelect", with_keyset=True)
        else:
            self._library.impl(op, by_device, "BackendSelect")

    def _key_name(self, device: str) -> str:
        if device == self._torch._C._get_privateuse1_backend_name():
            return "PrivateUse1"
        return "Meta" if device == "meta" else device.upper()

    def _call(self, signature: Signature, arguments: Any, real: Any, keys: Any) -> Any:
        enclosing = self._recorder.pytracer_enclosing_call()
        begun = None if enclosing[0] else self._begin(signature, arguments)
        if begun is None:
            return real(keys, *arguments)
        id_, call, on_gloo = begun
        enclosing[0] = id_
        try:
            result = real(keys, *arguments)
        except Exception as error:
            self._recorder.pytracer_fail(id_, -1, native.encode(str(error)))
            bad_argument = isinstance(error, (ValueError, TypeError))
            if bad_argument or (on_gloo and call.op not in _TALK_AT_ONCE):
                self._recorder.pytracer_reject(id_, call)
            raise
        finally:
            enclosing[0] = 0
            self._recorder.pytracer_mark(id_, Mark.RETURNED, 0)
        if on_gloo:
            self._expect_wait(id_, call, result[-1] if isinstance(result, tuple) else result)
        return result

    @harmless
    def _begin(self, signature: Signature, arguments: Any) -> tuple[int, NativeCall, bool] | None:
        # Tensor subclasses and modes must not see our questions about sizes.
        with self._torch._C.DisableTorchFunction():
            tensor = _first_tensor(arguments)
            if tensor is not None and self._is_meta(tensor):
                return None
            group = self._group_in(arguments[signature.group])
            if group not in self._groups:
                return None
            on_device = tensor is not None and not tensor.is_cpu
            id_, has_gloo = self._groups[group][on_device]
            call = native.new_call(Layer.TORCH, signature.op, id_)
            if self._torch._C._current_graph_task_id() != -1:
                call.flags = Flag.IN_BACKWARD.value
            signature.read(arguments, group.size(), call)
            on_gloo = has_gloo and not on_device
            if on_device and not has_gloo:
                call.tag = 0  # NCCL and HCCL match messages by order alone
        return self._recorder.pytracer_begin(call), call, on_gloo

    def _is_meta(self, tensor: Any) -> bool:
        return bool(tensor.is_meta or self._torch._C._dispatch_keys(tensor).has(self._keys.Meta))

    @harmless
    def _expect_wait(self, id_: int, call: NativeCall, boxed: Any) -> None:
        if boxed is None:
            self._recorder.pytracer_mark(id_, Mark.DONE, 0)
        elif key := self._work_address(boxed):
            if len(self._unwaited) >= _MOST_UNWAITED:
                self._unwaited.clear()
            self._unwaited[key] = (id_, call)

    def _work_address(self, boxed: Any) -> int:
        if not self._can_unbox:
            return address_in(boxed)
        work = self._torch.distributed.Work.unbox(boxed)
        return 0 if work is None else address(work)

    def _group_in(self, boxed: Any) -> Any:
        if self._can_unbox:
            return self._torch.distributed.ProcessGroup.unbox(boxed)
        return self._by_address.get(address_in(boxed))

    def wait(self, original: Callable[..., Any], work: Any, /, *args: Any, **kwargs: Any) -> Any:
        id_, call = self._unwaited.pop(address(work), (0, None))
        if call is None:
            return original(work, *args, **kwargs)
        self._recorder.pytracer_mark(id_, Mark.FLAGS, Flag.WATCHED.value)
        self._recorder.pytracer_mark(id_, Mark.WAIT_BEGAN, 0)
        finished = False
        try:
            finished = original(work, *args, **kwargs)
        except Exception as error:
            # A wait with a limit of its own gives up without ending the call.
            if (args or kwargs) and not work.is_completed():
                self._unwaited[address(work)] = (id_, call)
            else:
                self._recorder.pytracer_fail(id_, -1, native.encode(str(error)))
            raise
        finally:
            if finished and call.op == Op.RECV and call.peer == NO_PEER:
                self._resolve_source(id_, call, work)
            self._recorder.pytracer_mark(id_, Mark.WAIT_ENDED, bool(finished))
        return finished

    @harmless
    def _resolve_source(self, id_: int, call: NativeCall, work: Any) -> None:
        self._recorder.pytracer_resolve_source(id_, call.group, work._source_rank(), call.tag)


def _first_tensor(value: Any) -> Any:
    for item in value:
        tensor = _first_tensor(item) if isinstance(item, list) else item
        if hasattr(tensor, "numel"):
            return tensor
    return None

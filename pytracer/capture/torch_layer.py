"""Attaches to torch. Until the process makes a process group, only group creation is wrapped."""

from __future__ import annotations

import atexit
import ctypes
import importlib
import os
import pkgutil
import sys
from functools import cache
from typing import Any

from pytracer.capture import (
    backward,
    endings,
    hook_cache,
    integrations,
    landmarks,
    native,
    python_kernel,
)
from pytracer.capture.activation import note_second_activation
from pytracer.capture.boxes import address
from pytracer.capture.frame_layout import enable_call_sites
from pytracer.capture.groups import Bind, GroupTracker
from pytracer.capture.harmless import harmless, hide_from_dynamo

_trackers: list[GroupTracker] = []


def attach(torch: Any) -> None:
    if not (hasattr(torch, "distributed") and torch.distributed.is_available()):
        return
    enable_call_sites()
    for module in pkgutil.iter_modules(integrations.__path__):
        importlib.import_module(f"{integrations.__name__}.{module.name}").install(torch)
    tracker = GroupTracker(torch.distributed, lambda: _become_rank(torch))
    hide_from_dynamo()
    tracker.install()
    _trackers.append(tracker)


def attach_again() -> None:
    """After an import that may have replaced what was wrapped."""
    for tracker in _trackers:
        tracker.wrap_helper()


def _become_rank(torch: Any) -> Bind:
    endings.watch()
    bind, reason = _install_hook(torch)
    native.event(
        "hook",
        kind="python" if reason else "native",
        reason=reason,
        torch=str(torch.__version__),
        torch_dir=os.path.dirname(torch.__file__),
    )
    if not enable_call_sites():
        native.warn(f"call sites cannot be read on this build of Python {sys.version.split()[0]}")
    note_second_activation()
    return bind


@cache
def _install_hook(torch: Any) -> tuple[Bind, str]:
    """How to tell the hook about a group, and why the hook is not the native one."""
    backward.install(torch)
    harmless(landmarks.install)(torch)
    atexit.register(_note_shutdown)
    reason = _load_native_hook(os.path.dirname(torch.__file__))
    if reason:
        return python_kernel.install(torch), reason
    if not hasattr(torch.distributed.ProcessGroup, "boxed"):  # torch 2.1
        return lambda group, *ids: torch.ops.pytracer.bind_group_at(address(group), *ids), ""
    return lambda group, *ids: torch.ops.pytracer.bind_group(group.boxed(), *ids), ""


def _note_shutdown() -> None:
    """Tearing torch down takes a while, and can block for ever on a peer."""
    if native.library().pytracer_recording():
        native.event("shutdown")


def _load_native_hook(torch_dir: str) -> str:
    if os.environ.get("PYTRACER_HOOK") == "python":
        return "PYTRACER_HOOK=python"
    try:
        path = hook_cache.hook_path(torch_dir)
        if not path.exists():
            return hook_cache.NOT_BUILT
        install = ctypes.PyDLL(str(hook_cache.trusted(path))).pytracer_install_hook
    except OSError as error:
        return f"it does not load: {error}"
    install.restype = ctypes.c_char_p
    return str((install() or b"").decode(errors="replace"))

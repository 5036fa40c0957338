"""Runs code right after a module is imported, without importing it."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

_waiting: dict[str, list[Callable[[Any], None]]] = {}


def when_imported(name: str, action: Callable[[Any], None]) -> None:
    """Calls `action(module)`, now if it is already there. A failure is only a warning."""
    if name in sys.modules:
        _run(action, sys.modules[name])
        return
    _waiting.setdefault(name, []).append(action)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _run(action: Callable[[Any], None], module: Any) -> None:
    try:
        action(module)
    except Exception as error:
        from pytracer.capture.native import warn

        warn(f"cannot fully trace {getattr(module, '__name__', module)}: {error!r}")


class _Finder:
    def __init__(self) -> None:
        self._searching: set[str] = set()  # another hook of this kind may delegate back here

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            others = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, spec: ModuleSpec):
        self._spec = spec
        self._real: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: Any) -> None:
        self._spec.loader = module.__loader__ = self._real
        self._real.exec_module(module)
        for action in _waiting.pop(self._spec.name, ()):
            _run(action, module)


_FINDER = _Finder()

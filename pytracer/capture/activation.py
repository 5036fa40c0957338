"""Switches tracing on. Every Python process of a traced job loads this, so it imports little."""

from __future__ import annotations

import os
import sys

from pytracer.capture import process_start
from pytracer.capture.import_watch import when_imported

_watching = False
_switched_on_twice = False


def start(dir: str | os.PathLike[str] | None = None) -> None:
    """Traces this process into `dir`, else `PYTRACER_DIR`, else `traces`.

    Works before or after `import torch`. It never raises: if tracing cannot start, it warns.
    Under `pytracer run`, and once recording has begun, the directory stays as it was.
    """
    global _switched_on_twice
    if os.environ.get("PYTRACER_DISABLE", "") not in ("", "0"):
        return
    try:
        from pytracer.capture import frame_layout, native

        library = native.library()
        if "PYTRACER_SPOOL" not in os.environ and not library.pytracer_recording():
            chosen = dir or os.environ.get("PYTRACER_DIR") or "traces"
            os.environ["PYTRACER_DIR"] = os.path.abspath(chosen)
            os.environ.setdefault("PYTRACER_PYTHON", sys.executable)
            library.pytracer_reload_settings()
        if _watching:
            _switched_on_twice = True
            note_second_activation()
        native.trace_libraries()
        frame_layout.enable_call_sites()
        start_preloaded()
    except Exception as error:
        print(f"pytracer: cannot start, so this job is not traced: {error}", file=sys.stderr)


def start_preloaded() -> None:
    global _watching
    if _watching:
        return
    _watching = True
    # Children that change directory must still write to the same place.
    if os.environ.get("PYTRACER_DIR"):
        os.environ["PYTRACER_DIR"] = os.path.abspath(os.environ["PYTRACER_DIR"])
    process_start.prepare()
    when_imported("torch", _attach_to_torch)
    when_imported("torch_npu", _attach_to_torch_npu)
    when_imported("ctypes", _name_call_sites)


def note_second_activation() -> None:
    """Says nothing in a process that does not record, since that has no trace to speak of."""
    from pytracer.capture import native

    if _switched_on_twice and native.library().pytracer_recording():
        native.notice(f"tracing was switched on twice; there is one trace, in {native.directory()}")


def is_active() -> bool:
    return _watching


def _name_call_sites(ctypes: object) -> None:
    """For programs that call NCCL or HCCL without torch. Not while we are importing ctypes."""
    if not {"pytracer.capture.native", "pytracer.capture.frame_layout"} & sys.modules.keys():
        from pytracer.capture.frame_layout import enable_call_sites

        enable_call_sites()


def _attach_to_torch(torch: object) -> None:
    from pytracer.capture import torch_layer

    torch_layer.attach(torch)


def _attach_to_torch_npu(torch_npu: object) -> None:
    from pytracer.capture import torch_layer

    torch_layer.attach_again()

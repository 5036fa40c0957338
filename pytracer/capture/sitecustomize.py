"""Starts the Python layer in an interpreter that has libpytracer.so preloaded.

The library puts a copy of this file first on PYTHONPATH. Any Python may run it, so it keeps to
old syntax, and it leaves the path and the real sitecustomize as they would have been.
"""

import os
import sys


def _leave_path():
    # type: () -> str
    boot = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != boot]
    rest = [entry for entry in os.environ.pop("PYTHONPATH", boot).split(":") if entry != boot]
    if rest:
        os.environ["PYTHONPATH"] = ":".join(rest)
    return boot


def _activate(boot):
    # type: (str) -> None
    import importlib.util

    # The job's Python need not be the one that pytracer is installed in.
    roots = [os.path.dirname(os.path.dirname(boot))]
    if os.path.exists(os.path.join(boot, "source.txt")):
        with open(os.path.join(boot, "source.txt"), "rb") as source:
            roots.insert(0, os.fsdecode(source.read()))
    entry = os.path.join(roots[0], "__init__.py")
    if importlib.util.find_spec("pytracer") is None and os.path.exists(entry):
        spec = importlib.util.spec_from_file_location(
            "pytracer", entry, submodule_search_locations=roots
        )
        if spec is not None and spec.loader is not None:
            sys.modules["pytracer"] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules["pytracer"])
    if "pytracer" in sys.modules or importlib.util.find_spec("pytracer") is not None:
        importlib.import_module("pytracer.capture.activation").start_preloaded()


def _run_shadowed():
    # type: () -> None
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)
        sys.modules["_pytracer_boot"] = own  # Python 2 empties a module that nothing refers to


if __name__ == "sitecustomize":
    _boot = _leave_path()
    if sys.hexversion >= 0x030A0000:
        try:
            _activate(_boot)
        except Exception as _error:
            sys.stderr.write("pytracer: cannot trace this Python: " + str(_error) + "\n")
    _run_shadowed()

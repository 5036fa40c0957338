"""The fork server of `support.ranks`, for another Python and with more imported beforehand."""

import contextlib
import subprocess
from pathlib import Path

from pytracer.common.installation import library_path
from support.networks import on_loopback_only
from support.processes import started
from support.ranks import RankLauncher


@contextlib.contextmanager
def warm_launcher(python, module, is_traced=True, env=None):
    server = str(Path(__file__).with_name("fork_server.py"))
    program = f"import runpy, {module}; runpy.run_path({server!r}, run_name='__main__')"
    tracing = {"LD_PRELOAD": library_path()} if is_traced else {"PYTRACER_DISABLE": 1}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = on_loopback_only([python, "-c", program])
    with started(command, {**tracing, **(env or {})}, **pipes) as process:
        yield RankLauncher(process)

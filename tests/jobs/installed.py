"""Checks an installed pytracer without torch: a preloaded Python records, and it is read back."""

import os
import subprocess
import sys
import tempfile

import pytracer
from pytracer.common.installation import library_path

TRACED = """
from pytracer.capture import frame_layout, native
native.event("rank", rank=0, world_size=1)
assert frame_layout.enable_call_sites(), "this Python's frames cannot be read"
"""

with tempfile.TemporaryDirectory() as directory:
    run = [sys.executable, "-m", "pytracer", "run", "--dir", directory, "--"]
    subprocess.run([*run, sys.executable, "-c", TRACED], check=True, timeout=600)
    assert list(pytracer.load(directory).ranks) == [0]
print(os.path.dirname(library_path()))

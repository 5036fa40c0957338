"""Where the built parts of the package are."""

import os
import sys


def native_directory() -> str:
    # An editable install keeps them apart from the source.
    candidates = [os.path.join(root, "_native") for root in sys.modules["pytracer"].__path__]
    for candidate in candidates:
        if os.path.isfile(os.path.join(candidate, "libpytracer.so")):
            return candidate
    raise OSError(f"libpytracer.so is not in {candidates[0]}; install pytracer with pip")


def library_path() -> str:
    return os.path.join(native_directory(), "libpytracer.so")

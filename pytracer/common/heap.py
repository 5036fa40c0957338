"""For pytracer's own processes, which fill and free megabytes for one rank after another."""

import ctypes
import gc

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 32 << 20
_OBJECTS_BETWEEN_COLLECTIONS, _YOUNG_COLLECTIONS_PER_OLD = 2_000_000, 100


def keep_freed_memory() -> None:
    """glibc would hand each rank's buffers back to the kernel, and fault them in for the next."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


def prepare_for_many_traces() -> None:
    """What they are read into stays until the process ends, so there is little to collect."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, _YOUNG_COLLECTIONS_PER_OLD)
    keep_freed_memory()


def give_back_freed_memory() -> None:
    """Before a long wait beside the job."""
    gc.collect()
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)

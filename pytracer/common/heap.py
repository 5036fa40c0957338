"""For pytracer's own processes, which fill and free megabytes for one rank after another."""

import ctypes
import gc

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_KEPT_BYTES, _GROWTH_BYTES = 32 << 20, 16 << 20
_OBJECTS_BETWEEN_COLLECTIONS, _YOUNG_COLLECTIONS_PER_OLD = 2_000_000, 100


def keep_freed_memory() -> None:
    """glibc would hand each rank's buffers back to the kernel, and fault them in for the next."""
    _tune_malloc(_M_MMAP_THRESHOLD, _KEPT_BYTES)
    _tune_malloc(_M_TRIM_THRESHOLD, _KEPT_BYTES)


def prepare_for_many_traces() -> None:
    """What they are read into stays until the process ends, so there is little to collect."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, _YOUNG_COLLECTIONS_PER_OLD)
    keep_freed_memory()
    _tune_malloc(_M_TOP_PAD, _GROWTH_BYTES)  # or a thread's heap grows by a system call a rank


def give_back_freed_memory() -> None:
    """Before a long wait beside the job."""
    gc.collect()
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


def _tune_malloc(parameter: int, value: int) -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(parameter, value)

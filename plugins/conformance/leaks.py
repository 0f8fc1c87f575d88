"""Detects leaks of memory, objects, files and threads by repeating an action."""

import ctypes
import functools
import gc
import itertools
import mmap
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

# The average growth allowed for each action. Mapped memory gets more, as it grows in big blocks.
_ALLOWED = {
    "bytes of heap": 256,
    "bytes of mapped memory": 32 << 10,
    "Python objects": 0.5,
    "open files": 0.4,
    "threads": 0.4,
}
# The growth that is caused by storing a measurement, and so is not a leak.
_OVERHEAD = {"Python objects": 8, "bytes of heap": 1024}
_ROUNDS = 4


class _MallocInfo(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = [
        (name, ctypes.c_size_t)
        for name in ("a", "b", "c", "d", "mapped", "e", "f", "in_use", "g", "h")
    ]


@functools.cache
def _mallinfo() -> Any:
    function = sys.platform == "linux" and getattr(ctypes.CDLL(None), "mallinfo2", None)
    if function:
        function.restype = _MallocInfo
    return function


def _usage() -> dict[str, int]:
    gc.collect()
    # Python's attribute cache keeps thousands of names alive, which would look like a leak.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    usage = {"Python objects": sys.getallocatedblocks()}
    if sys.platform != "win32":
        usage["open files"] = len(os.listdir("/dev/fd"))
    if mallinfo := _mallinfo():
        heap = mallinfo()
        usage["bytes of heap"] = heap.in_use + heap.mapped
    if sys.platform == "linux":
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        usage["bytes of mapped memory"] = pages * mmap.PAGESIZE
        usage["threads"] = len(os.listdir("/proc/self/task"))
    return usage


def steady_growth(action: Callable[[], object], repeats: int) -> str:
    """Describe a resource that grows in every round, or return "". A bounded cache is no leak."""
    readings = []
    for _ in range(_ROUNDS):
        for _ in range(repeats):
            action()
        readings.append(_usage())
    for gauge in readings[0]:
        grown = min(new[gauge] - old[gauge] for old, new in itertools.pairwise(readings))
        if grown > _ALLOWED[gauge] * repeats + _OVERHEAD.get(gauge, 0):
            return f"{grown / repeats:.0f} {gauge}"
    return ""

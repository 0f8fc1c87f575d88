"""Asks the backend's native library whether it can load a blob (a serialized XNNPACK graph).

The call uses ctypes, so that one build of the library works with any Python version.
"""

import ctypes
import functools
from collections.abc import Mapping, Sequence
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from depute_xnnpack.plugin import depute_backend

# A tensor argument's dtype and upper-bound sizes, or None for a scalar argument.
Argument = tuple[int, Sequence[int]] | None


class _Bytes(ctypes.Structure):
    """`depute_bytes` of backend.h."""

    _fields_ = (("data", c_void_p), ("size", c_size_t))


class _Tensor(ctypes.Structure):
    """`depute_tensor` of backend.h."""

    _fields_ = (
        ("data", c_void_p),
        ("sizes", POINTER(c_int64)),
        ("rank", c_int32),
        ("dtype", c_int32),
    )


@functools.cache
def _loads() -> Any:
    function = ctypes.CDLL(depute_backend().library_path()).depute_xnnpack_loads
    function.restype = ctypes.c_bool
    return function


def _bytes(buffer: Any) -> _Bytes:
    array = np.frombuffer(buffer, np.uint8)
    return _Bytes(array.ctypes.data, array.size)


def _tensor(argument: Argument) -> _Tensor:
    if argument is None:
        return _Tensor(rank=-1)
    dtype, sizes = argument
    return _Tensor(None, (c_int64 * len(sizes))(*sizes), len(sizes), dtype)


def why_refused(
    blob: bytes, named_data: Mapping[str, Any], arguments: Sequence[Argument], outputs: int
) -> str | None:
    """Return why XNNPACK cannot load the blob for these arguments, or None if it can."""
    why = ctypes.create_string_buffer(2048)
    loads = _loads()(
        ctypes.byref(_bytes(blob)),
        (c_char_p * len(named_data))(*(key.encode() for key in named_data)),
        (_Bytes * len(named_data))(*map(_bytes, named_data.values())),
        c_size_t(len(named_data)),
        (_Tensor * len(arguments))(*map(_tensor, arguments)),
        c_size_t(len(arguments)),
        c_size_t(outputs),
        why,
        c_size_t(len(why)),
    )
    return None if loads else why.value.decode(errors="replace")

"""Tensors in a backend's device memory."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from depute import _native
from depute.errors import InputError


class DeviceTensor(_native.DeviceTensor):
    """A tensor on a backend's device, from `Module.allocate`. It may be an input or an `out`.

    It may outlive its module, and any other module on the same device may use it. `write` changes
    its shape, and a run that outputs to it changes its shape and dtype. The new contents must fit
    in the memory that was first allocated.
    """

    def __init__(self, module: Any, backend: str, shape: Sequence[int], dtype: Any) -> None:
        from depute.format.schema import DTYPES

        name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
        if name not in DTYPES:
            raise InputError(f"there is no dtype {name!r}. Give one of {', '.join(DTYPES)}")
        sizes = list(map(operator.index, shape))
        is_too_large = math.prod(size or 1 for size in sizes) >= 2**56
        if is_too_large or min(sizes, default=0) < 0 or len(sizes) > _native.default_limits["rank"]:
            raise InputError(f"a tensor cannot have the shape {sizes}")
        super().__init__(module, backend, DTYPES[name][0], sizes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The tensor's current sizes."""
        return tuple(self._sizes())

    @property
    def dtype(self) -> str:
        """The name of the tensor's dtype, such as "float32"."""
        return str(self._dtype())

    @property
    def handle(self) -> int:
        """The address of the backend's own object for the buffer, as its manual describes it."""
        return int(self._handle())

    def write(self, array: Any) -> "DeviceTensor":
        """Copy an array of the same dtype to the device, and return this tensor."""
        self._write(array)
        return self

    def numpy(self) -> Any:
        """Return a copy in host memory, with bfloat16 widened to float32."""
        return self._read()

    def __repr__(self) -> str:
        return f"DeviceTensor({self.dtype}{list(self.shape)})"

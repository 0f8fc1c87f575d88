"""The window parameters that convolutions, pools and resizes pass to shaders/window.glsl."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from depute.graph import Window
from depute_vulkan.views import View

# The window's parameters start at this index. Each shader may use the earlier ones as it likes.
FIRST_PARAMETER = 12


def _in_three(values: Sequence[Any], absent: int) -> list[Any]:
    return [absent] * (3 - len(values)) + list(values)


@dataclass(frozen=True)
class Geometry:
    """A sliding window. Each sequence has an item per spatial dim, or is empty for the default."""

    result: Sequence[Any]
    kernel: Sequence[int] = ()
    stride: Sequence[int] = ()
    padding: Sequence[int] = ()
    dilation: Sequence[int] = ()
    transposed: bool = False

    @staticmethod
    def of(w: Window) -> "Geometry":
        return Geometry(w.result_shape[2:], w.kernel, w.stride, w.before, w.dilation, w.transposed)

    def options(self) -> list[int]:
        """Return the window's specialization constants, which are a shader's options 4 to 7."""
        return [self.transposed, *map(int, _in_three(self.kernel, 1))]

    def parameters(self, x: View, before: Sequence[Any] = ()) -> list[Any]:
        """Return a shader's parameters: `before`, zeros up to FIRST_PARAMETER, and the window."""
        dims = len(self.result)
        return [
            *before,
            *[0] * (FIRST_PARAMETER - len(before)),
            *_in_three(x.shape[-dims:], 1),
            *_in_three(x.strides[-dims:], 0),
            *_in_three(self.result, 1),
            *_in_three(self.stride, 1),
            *_in_three(self.padding, 0),
            *_in_three(self.dilation, 1),
            x.strides[-dims - 1],
        ]

"""The window parameters that convolutions, pools and resizes pass to shaders/window.glsl."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from depute.graph import Window
from depute_vulkan.views import View

# The index of the window's first parameter. The parameters before it are the shader's to use.
FIRST_PARAMETER = 12


def _in_three(values: Sequence[Any], absent: int) -> list[Any]:
    return [absent] * (3 - len(values)) + list(values)


@dataclass(frozen=True)
class Geometry:
    """Each sequence has an item for each spatial dim, or is empty to mean the default."""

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
        """Return a shader's parameters: `before`, zeros, and the window's."""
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

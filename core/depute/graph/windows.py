"""One description of the window of any convolution or pooling op."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from depute.errors import Unsupported
from depute.graph.nodes import arguments, leaves, op_name, tensors_of
from depute.graph.sizes import shape_of, size_of

# The value at which each setting has no effect.
_NEUTRAL = {"kernel": 1, "stride": 1, "dilation": 1, "before": 0, "after": 0, "output_padding": 0}


@dataclass(frozen=True, kw_only=True)
class Window:
    """The geometry of a convolution or a pool. Each tuple has an item for each spatial dim."""

    # Both shapes are [batch, channels, *spatial sizes], with a batch of 1 if the op has none.
    input_shape: tuple[Any, ...]
    result_shape: tuple[Any, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    # The padding on each side. The two sides differ only for padding="same".
    before: tuple[int, ...]
    after: tuple[int, ...]
    output_padding: tuple[int, ...]
    transposed: bool
    groups: int
    ceil_mode: bool
    count_include_pad: bool
    divisor_override: int | None

    @property
    def dims(self) -> int:
        return len(self.kernel)

    @property
    def spans(self) -> tuple[int, ...]:
        """The extent of the dilated kernel in each spatial dim."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True))

    def overhang(self, dim: int) -> Any:
        """Return how far the last window reaches past the input; negative if it stops short."""
        reach = (self.result_shape[2 + dim] - 1) * self.stride[dim] + self.spans[dim]
        return reach - self.before[dim] - self.input_shape[2 + dim]

    def as_2d(self) -> Window:
        """Return a 2-D window, giving a 1-D window a height of 1. Unsupported for 3-D."""
        if self.dims > 2:
            raise Unsupported(f"it has {self.dims} spatial dims; only 1 or 2 are supported")
        if self.dims == 2:
            return self
        changed: Any = {name: (item, *getattr(self, name)) for name, item in _NEUTRAL.items()}
        for name in ("input_shape", "result_shape"):
            batch, channels, width = getattr(self, name)
            changed[name] = batch, channels, 1, width
        return dataclasses.replace(self, **changed)

    def without(self, *names: str) -> Window:
        """Return this window. Raises Unsupported if any named setting is not at its default."""
        for name in names:
            value, neutral = getattr(self, name), _NEUTRAL.get(name, 1 if name == "groups" else 0)
            if any((item or 0) != neutral for item in leaves(value)):
                shown = list(value) if isinstance(value, tuple) else value
                raise Unsupported(f"{name} is {shown}; only the default is supported")
        return self


def window_of(node: Node) -> Window:
    """Describe any convolution or pool. An adaptive pool is given as the equivalent plain pool.

    Raises Unsupported if no plain pool is equivalent, or if a setting is known only at run time.
    """
    given = arguments(node)
    kernel = shape_of(given["weight"])[2:] if "weight" in given else given.get("kernel_size")
    named = re.search(r"(\d)d", op_name(node))
    dims = int(named[1]) if named else len(shape_of(given["weight"])) - 2
    input_shape, result_shape = (
        (1, *map(size_of, tensors_of(x)[0].shape))[-dims - 2 :]
        for x in (node.all_input_nodes[0], node)
    )

    def each(setting: Any) -> tuple[int, ...]:
        items = (size_of(x.meta["val"]) if isinstance(x, Node) else x for x in leaves(setting))
        return (tuple(map(int, items)) * dims)[:dims]

    stride = given.get("stride") or kernel
    if kernel is None:
        kernel, stride = zip(*map(_adaptive, input_shape[2:], result_shape[2:]), strict=True)
    kernel, dilation = each(kernel), each(given.get("dilation", 1))
    if isinstance(padding := given.get("padding", 0), str):
        totals = [(k - 1) * d * (padding == "same") for k, d in zip(kernel, dilation, strict=True)]
        before, after = each([n // 2 for n in totals]), each([n - n // 2 for n in totals])
    else:
        before = after = each(padding)
    stride = each(stride)
    if given.get("ceil_mode") and set(dilation) == {1}:
        kernel, stride = zip(*map(_clipped, kernel, stride, before, input_shape[2:]), strict=True)
    transposed = bool(given.get("transposed", "output_padding" in given))
    return Window(
        input_shape=input_shape,
        result_shape=result_shape,
        kernel=each(kernel),
        stride=each(stride),
        dilation=dilation,
        before=before,
        after=after,
        output_padding=each(given["output_padding"] if transposed else 0),
        transposed=transposed,
        groups=each(given.get("groups", 1))[0],
        ceil_mode=bool(given.get("ceil_mode")),
        count_include_pad=bool(given.get("count_include_pad")),
        divisor_override=given.get("divisor_override"),
    )


def _clipped(kernel: int, stride: int, padding: int, size: Any) -> tuple[int, int]:
    """With ceil_mode, a pool's only window may exceed the padded input. Shrink it to fit."""
    if isinstance(size, int) and kernel > size + 2 * padding:
        return size + 2 * padding, size + 2 * padding
    return kernel, stride


def _adaptive(old: Any, new: Any) -> tuple[int, int]:
    """Return the kernel and stride of a plain pool that resizes a dim from `old` to `new`."""
    old, new = int(old), int(new)
    if 0 < new <= old:
        stride, kernel = old // new, -(-old // new)
        ends = ((i * old // new, -(-(i + 1) * old // new)) for i in range(new))
        if all(bounds == (i * stride, i * stride + kernel) for i, bounds in enumerate(ends)):
            return kernel, stride
    raise Unsupported(f"its windows, from {old} to {new}, differ in size or stride")

"""Quantization schemes: the dtypes and granularity of a layer's weights and activations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch

from depute.errors import ExportError


@dataclass(frozen=True, kw_only=True)
class Scheme:
    """How to quantize a layer. Weights are symmetric. Vary one with `dataclasses.replace`."""

    # The activations' dtype. None leaves them in floating point.
    activations: torch.dtype | None = torch.int8
    # Whether the activations' zero point is the middle of the dtype's range.
    symmetric: bool = False
    # Whether each row's range is found at run time, so that no calibration is needed.
    dynamic: bool = False
    weight_bits: int = 8
    # Which weights share a scale: the whole tensor, an output channel, or groups of this many
    # within a channel. A layer that does not divide into such groups gets a scale per channel.
    granularity: Literal["tensor", "channel"] | int = "channel"
    # The names of the ops that the scheme applies to, or None for all in the backend's table.
    only: tuple[str, ...] | None = None
    # Whether weights of under 8 bits use a symmetric range, such as -7 to 7 rather than -8 to 7.
    balanced: bool = False
    # When a language model is exported to a size budget, its most sensitive layers may get these
    # larger bit widths.
    wider_bits: tuple[int, ...] = (8,)

    def __post_init__(self) -> None:
        grouped = isinstance(self.granularity, int) and self.granularity > 1
        if not 2 <= self.weight_bits <= 16:
            raise ExportError(f"weight_bits is {self.weight_bits}; it must be from 2 to 16")
        if not grouped and self.granularity not in ("tensor", "channel"):
            raise ExportError(
                f'granularity is {self.granularity!r}; give "tensor", "channel" or a group\'s size'
            )
        allowed = [torch.int8] if self.dynamic else [None, torch.int8, torch.uint8, *_WIDE]
        if self.activations not in allowed:
            raise ExportError(f"activations is {self.activations}; it must be one of {allowed}")

    @property
    def is_static(self) -> bool:
        """Whether the activations' scales are fixed in advance, which needs calibration data."""
        return self.activations is not None and not self.dynamic


_WIDE = (torch.int16, torch.uint16)
_LINEAR = ("linear",)

# Schemes for embedding tables. They work with any backend, as depute's runtime does the lookup.
EMBEDDINGS: Mapping[str, Scheme] = {
    f"embedding{bits}": Scheme(
        activations=None,
        weight_bits=bits,
        granularity="channel" if bits == 8 else 32,
        only=("embedding",),
    )
    for bits in (8, 4, 2)
}

SCHEMES: Mapping[str, Scheme] = {
    "int8": Scheme(),
    "int8-per-tensor": Scheme(granularity="tensor"),
    "int8-dynamic": Scheme(dynamic=True, only=_LINEAR),
    "int8-weights": Scheme(activations=None, only=_LINEAR),
    "int4-weights": Scheme(activations=None, weight_bits=4, granularity=32, only=_LINEAR),
    "8da4w": Scheme(dynamic=True, weight_bits=4, granularity=32, only=_LINEAR),
    "8a4w": Scheme(weight_bits=4),
    "16a8w": Scheme(activations=torch.int16, symmetric=True),
    "16a4w": Scheme(activations=torch.int16, symmetric=True, weight_bits=4),
    "16a16w": Scheme(activations=torch.int16, symmetric=True, weight_bits=16),
    **EMBEDDINGS,
}

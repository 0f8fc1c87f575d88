"""The quantizer for the integer ops of MediaTek's NPU."""

from typing import Any, ClassVar

import torch
from torch.fx import Node

from depute.quantizers import SCHEMES, FixedRange, Role, Scheme, TableQuantizer
from depute_mediatek.model import MAX_RANK

_NAMES = {"A8W8": "int8", "A16W8": "16a8w", "A8W4": "8a4w", "A16W4": "16a4w"}
# These ops are quantized only to int8. In int16, TFLite interpolates them from tables, with errors
# of many LSBs.
_CURVES = ("gelu", "hardswish", "sigmoid", "tanh")


class NeuroPilotQuantizer(TableQuantizer):
    """Quantizes a model for MediaTek's NPU. See `TableQuantizer` for the arguments."""

    # Each scheme is known by MediaTek's name and by depute's.
    schemes: ClassVar[Any] = {
        name: SCHEMES[common] for mediatek, common in _NAMES.items() for name in (mediatek, common)
    }
    table: ClassVar[Any] = {
        Role.WEIGHTED: "linear conv1d conv2d conv_transpose1d conv_transpose2d batch_norm",
        Role.COMPUTES: "add sub mul mean adaptive_avg_pool1d adaptive_avg_pool2d matmul mm bmm "
        "gelu hardswish",
        Role.KEEPS: "avg_pool1d avg_pool2d cat channel_shuffle clamp hardtanh max_pool1d "
        "max_pool2d pad permute pixel_shuffle pixel_unshuffle relu relu6 select slice split t "
        "transpose upsample_nearest2d",
        FixedRange(0, 1): "sigmoid",
        FixedRange(-1, 1): "tanh",
    }

    def scheme_for(self, node: Node) -> Scheme | None:
        if getattr(node.meta.get("val"), "ndim", 0) > MAX_RANK:
            return None
        scheme = super().scheme_for(node)
        is_curve = getattr(node.target, "__name__", "").partition(".")[0] in _CURVES
        return None if scheme and is_curve and scheme.activations != torch.int8 else scheme

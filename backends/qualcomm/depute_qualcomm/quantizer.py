"""The quantizer for the integer ops of the HTP, Qualcomm's NPU. Other ops run there in fp16."""

import dataclasses
from typing import Any, ClassVar

from torch.fx import Node

from depute.graph import base_name
from depute.quantizers import SCHEMES, FixedRange, Role, Scheme, TableQuantizer

# On 16-bit integers, the HTP's results for these ops are off by 5 LSBs or more.
_NOT_TO_16_BITS = ("bmm", "gelu", "hardsigmoid", "matmul", "mm", "softmax")


class QnnQuantizer(TableQuantizer):
    """Quantizes a model for Qualcomm's HTP. See `TableQuantizer` for the arguments."""

    schemes: ClassVar[Any] = {
        "8a8w": SCHEMES["int8"],
        "int8": SCHEMES["int8"],
        **{
            name: dataclasses.replace(SCHEMES[name], symmetric=False)
            for name in ("16a8w", "16a16w", "16a4w")
        },
    }
    table: ClassVar[Any] = {
        Role.WEIGHTED: "linear conv1d conv2d conv_transpose1d conv_transpose2d",
        Role.COMPUTES: "abs adaptive_avg_pool1d adaptive_avg_pool2d add avg_pool1d avg_pool2d bmm "
        "gelu hardsigmoid hardswish leaky_relu matmul maximum mean minimum mm mul neg rsub sub sum",
        Role.KEEPS: "amax amin cat channel_shuffle clamp expand flip hardtanh max_pool1d "
        "max_pool2d pad permute pixel_shuffle pixel_unshuffle relu relu6 repeat select slice stack "
        "t transpose upsample_bilinear2d upsample_nearest2d",
        FixedRange(0, 1): "sigmoid softmax",
        FixedRange(-1, 1): "tanh",
    }
    integer_only = has_floats = True

    def scheme_for(self, node: Node) -> Scheme | None:
        scheme = super().scheme_for(node)
        wide = scheme and scheme.activations and scheme.activations.itemsize == 2
        return None if wide and base_name(node) in _NOT_TO_16_BITS else scheme

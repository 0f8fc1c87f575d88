"""The quantizer for the ops that XNNPACK has integer kernels for."""

import dataclasses
from typing import Any, ClassVar

from depute.quantizers import SCHEMES, Role, TableQuantizer


class XnnpackQuantizer(TableQuantizer):
    """Quantizes a model for XNNPACK. See `TableQuantizer` for the arguments."""

    schemes: ClassVar[Any] = {
        name: SCHEMES[name] for name in ("int8", "int8-per-tensor", "int8-dynamic", "int8-weights")
    } | {"8da4w": dataclasses.replace(SCHEMES["8da4w"], wider_bits=(5, 8))}
    table: ClassVar[Any] = {
        Role.WEIGHTED: "linear conv1d conv2d conv_transpose1d conv_transpose2d",
        Role.COMPUTES: "add sub mul mean adaptive_avg_pool1d adaptive_avg_pool2d "
        "hardswish sigmoid tanh",
        Role.KEEPS: "cat clamp hardtanh max_pool1d max_pool2d pad permute relu relu6 "
        "select slice t transpose upsample_nearest1d upsample_nearest2d",
    }

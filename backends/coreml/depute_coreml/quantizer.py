"""The quantizer for the ops that Core ML can run quantized."""

import dataclasses
from typing import Any, ClassVar

from depute.quantizers import SCHEMES, Role, TableQuantizer


class CoreMLQuantizer(TableQuantizer):
    """Quantizes a model for Core ML. See `TableQuantizer` for the arguments."""

    schemes: ClassVar[Any] = {
        "int8": SCHEMES["int8"],
        "int8-weights": dataclasses.replace(SCHEMES["int8-weights"], only=None),
        "int4-weights": SCHEMES["int4-weights"],
    }
    table: ClassVar[Any] = {
        Role.WEIGHTED: "linear conv1d conv2d conv_transpose1d conv_transpose2d",
        Role.COMPUTES: "add mul mean adaptive_avg_pool2d avg_pool2d "
        "hardsigmoid hardswish leaky_relu silu",
        Role.KEEPS: "cat max_pool2d permute transpose relu relu6 hardtanh",
    }

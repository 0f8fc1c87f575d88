"""The quantizer for the ops that OpenVINO has integer kernels for."""

from typing import Any, ClassVar

import torch

from depute.quantizers import SCHEMES, Role, Scheme, TableQuantizer


class OpenVINOQuantizer(TableQuantizer):
    """Quantizes a model for OpenVINO. See `TableQuantizer` for the arguments."""

    # "int8" uses 7-bit weights. A CPU without VNNI adds pairs of products in 16 bits, which 8-bit
    # weights could overflow.
    schemes: ClassVar[Any] = {
        "int8": Scheme(activations=torch.uint8, weight_bits=7),
        "int8-weights": SCHEMES["int8-weights"],
    }
    table: ClassVar[Any] = {
        Role.WEIGHTED: "linear conv1d conv2d conv3d",
        Role.COMPUTES: "add adaptive_avg_pool2d avg_pool2d",
        Role.KEEPS: "cat max_pool2d permute relu transpose",
    }
    has_floats = True

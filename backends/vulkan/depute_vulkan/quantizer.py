"""The quantizer for the shaders' integer and weight-only kernels."""

from typing import Any, ClassVar

from depute.quantizers import SCHEMES, Role, TableQuantizer


class VulkanQuantizer(TableQuantizer):
    """Quantizes linear layers and convolutions. See `TableQuantizer` for the arguments."""

    schemes: ClassVar[Any] = {
        name: SCHEMES[name] for name in ("int8-weights", "int4-weights", "int8", "8da4w")
    }
    # Other ops run in floats, so quantizing them would only add noise.
    table: ClassVar[Any] = {Role.WEIGHTED: "linear conv1d conv2d conv_transpose1d conv_transpose2d"}

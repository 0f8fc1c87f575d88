"""The quantizer for the shaders' weight-only kernels."""

from typing import Any, ClassVar

from depute.quantizers import SCHEMES, Role, TableQuantizer


class VulkanQuantizer(TableQuantizer):
    """Quantizes the weights of linear layers. See `TableQuantizer` for the arguments."""

    schemes: ClassVar[Any] = {name: SCHEMES[name] for name in ("int8-weights", "int4-weights")}
    table: ClassVar[Any] = {Role.WEIGHTED: "linear"}

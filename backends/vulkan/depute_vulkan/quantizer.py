"""What the shaders have quantized forms of."""

from typing import Any, ClassVar

from depute.quantizers import SCHEMES, Role, TableQuantizer


class VulkanQuantizer(TableQuantizer):
    """Takes a scheme's name, and the other settings of `depute.quantizers.TableQuantizer`."""

    schemes: ClassVar[Any] = {name: SCHEMES[name] for name in ("int8-weights", "int4-weights")}
    table: ClassVar[Any] = {Role.WEIGHTED: "linear"}

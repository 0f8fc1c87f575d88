"""The quantizer for MLX's weight-only kernels."""

import dataclasses
from typing import Any, ClassVar

from depute.quantizers import SCHEMES, Role, TableQuantizer


class MPSQuantizer(TableQuantizer):
    """Quantizes the weights of linear layers. See `TableQuantizer` for the arguments."""

    schemes: ClassVar[Any] = {
        "int8-groups": dataclasses.replace(SCHEMES["int8-weights"], granularity=64),
        "int8-weights": SCHEMES["int8-weights"],
        "int4-weights": SCHEMES["int4-weights"],
    }
    table: ClassVar[Any] = {Role.WEIGHTED: "linear"}

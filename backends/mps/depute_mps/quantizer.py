"""What MLX has quantized kernels for."""

import dataclasses
from typing import Any, ClassVar

from depute.quantizers import SCHEMES, Role, TableQuantizer


class MPSQuantizer(TableQuantizer):
    """Takes a scheme's name, and the other settings of `depute.quantizers.TableQuantizer`."""

    schemes: ClassVar[Any] = {
        "int8-groups": dataclasses.replace(SCHEMES["int8-weights"], granularity=64),
        "int8-weights": SCHEMES["int8-weights"],
        "int4-weights": SCHEMES["int4-weights"],
    }
    table: ClassVar[Any] = {Role.WEIGHTED: "linear"}

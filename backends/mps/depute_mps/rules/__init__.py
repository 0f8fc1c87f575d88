"""The rule table. Importing a module registers its rules."""

from depute_mps.rules import (  # noqa: F401
    elementwise,
    images,
    indexing,
    layers,
    movement,
    quantized,
    reduction,
)
from depute_mps.rules.table import rules

__all__ = ["rules"]

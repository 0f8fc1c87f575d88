"""The lowering rules, one for each op. Importing a module registers its rules."""

from depute_coreml.rules import (  # noqa: F401
    attention,
    elementwise,
    indexing,
    layers,
    movement,
    reduction,
    windows,
)
from depute_coreml.rules.table import rules as rules

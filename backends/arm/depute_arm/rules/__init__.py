"""The lowering rules, for float and quantized ops. Importing a module registers its rules."""

from depute_arm.rules import arithmetic, layers, movement, pointwise, pooling, reductions  # noqa: F401
from depute_arm.rules.table import rules as rules

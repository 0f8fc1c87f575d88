"""The lowering rules, each for both float and quantized ops. Importing a module registers them."""

from depute_arm.rules import arithmetic, layers, movement, pointwise, pooling, reductions  # noqa: F401
from depute_arm.rules.table import rules as rules

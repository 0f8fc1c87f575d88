"""One rule for each op, which serves both profiles. Importing a module registers its rules."""

from depute_arm.rules import arithmetic, movement, pointwise, pooling, products, reductions
from depute_arm.rules.table import rules

__all__ = ["arithmetic", "movement", "pointwise", "pooling", "products", "reductions", "rules"]

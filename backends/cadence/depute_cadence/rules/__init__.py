"""The rule table. Importing a module here registers its rules."""

from depute_cadence.rules import elementwise, movement, pooling, products, rows
from depute_cadence.rules.table import rules

__all__ = ["elementwise", "movement", "pooling", "products", "rows", "rules"]

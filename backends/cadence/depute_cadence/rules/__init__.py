"""The lowering rules, all for int8 ops. Importing a module registers its rules."""

from depute_cadence.rules import elementwise, layers, movement, pooling, rows  # noqa: F401
from depute_cadence.rules.table import rules as rules

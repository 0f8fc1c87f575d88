"""The lowering rules, one for each op. Importing a module registers its rules."""

from depute_coreml.rules import elementwise, indexing, layers, movement, reduction, windows  # noqa: F401
from depute_coreml.rules.table import rules as rules

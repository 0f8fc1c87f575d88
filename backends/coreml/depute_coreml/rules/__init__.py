"""One rule for each op. Importing a family registers its rules."""

from depute_coreml.rules import elementwise, indexing, layers, movement, reduction, windows
from depute_coreml.rules.table import rules

__all__ = ["elementwise", "indexing", "layers", "movement", "reduction", "rules", "windows"]

"""The lowering rules, one for each op. Importing a module registers its rules."""

from depute_mps.rules import elementwise, images, indexing, layers, movement, quantized, reduction  # noqa: F401
from depute_mps.rules.table import rules as rules

"""The lowering rules, one for each op. Importing a module registers its rules."""

from depute_qualcomm.rules import elementwise, images, matmul, movement, quantized, reductions  # noqa: F401
from depute_qualcomm.rules.table import rules as rules

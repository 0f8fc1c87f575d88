"""One rule for each ATen op. Importing a module adds its rules to the table."""

from depute_mediatek.rules import elementwise, images, matmul, movement, reduction
from depute_mediatek.rules.table import FUSING_OPS, rules

__all__ = ["FUSING_OPS", "elementwise", "images", "matmul", "movement", "reduction", "rules"]

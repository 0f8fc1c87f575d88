"""One rule per op. Importing a module registers its rules."""

from depute_qualcomm.rules import elementwise, images, movement, products, quantized, reductions
from depute_qualcomm.rules.table import rules

__all__ = ["elementwise", "images", "movement", "products", "quantized", "reductions", "rules"]

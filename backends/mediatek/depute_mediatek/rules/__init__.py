"""The lowering rules, one for each ATen op. Importing a module registers its rules."""

from depute_mediatek.rules import elementwise, images, matmul, movement, reduction  # noqa: F401
from depute_mediatek.rules.table import rules as rules

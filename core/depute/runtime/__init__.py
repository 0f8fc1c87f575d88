"""Loading and running .pte files, on top of the C++ runtime. Nothing here imports torch."""

from depute._lazy import EQUIVALENTS, lazy_exports

__getattr__ = lazy_exports(__name__, {}, instead=EQUIVALENTS)

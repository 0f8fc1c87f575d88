"""Decompositions, which express an op with simpler ops, and the code that applies them.

Each family of ops has a module, and importing the module registers its decompositions.
"""

from depute.compiler.decompositions import (  # noqa: F401
    creation,
    experts,
    general,
    gradients,
    indexing,
    nn,
    prims,
    quantized,
    recurrent,
    shapes,
)

"""The MPS backend of depute. Importing it loads neither torch nor MLX."""

from typing import TYPE_CHECKING

from depute.plugins import lazy_exports

if TYPE_CHECKING:
    from depute_mps.partitioner import MPSPartitioner
    from depute_mps.quantizer import MPSQuantizer

__all__ = ["MPSPartitioner", "MPSQuantizer"]
__getattr__ = lazy_exports(
    __name__, {"MPSPartitioner": ".partitioner", "MPSQuantizer": ".quantizer"}
)

"""The Cadence backend of depute. Importing it loads neither torch nor the library."""

from typing import TYPE_CHECKING

from depute.plugins import lazy_exports

if TYPE_CHECKING:
    from depute_cadence.partitioner import CadencePartitioner
    from depute_cadence.quantizer import CadenceQuantizer

__all__ = ["CadencePartitioner", "CadenceQuantizer"]
__getattr__ = lazy_exports(
    __name__, {"CadencePartitioner": ".partitioner", "CadenceQuantizer": ".quantizer"}
)

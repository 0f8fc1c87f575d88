"""The XNNPACK backend of depute. Importing it loads neither torch nor the library."""

from typing import TYPE_CHECKING

from depute.plugins import lazy_exports

if TYPE_CHECKING:
    from depute_xnnpack.partitioner import XnnpackPartitioner
    from depute_xnnpack.quantizer import XnnpackQuantizer

__all__ = ["XnnpackPartitioner", "XnnpackQuantizer"]
__getattr__ = lazy_exports(
    __name__, {"XnnpackPartitioner": ".partitioner", "XnnpackQuantizer": ".quantizer"}
)

"""The MediaTek backend of depute. Importing it loads neither torch nor LiteRT."""

from typing import TYPE_CHECKING

from depute.plugins import lazy_exports

if TYPE_CHECKING:
    from depute_mediatek.partitioner import NeuroPilotPartitioner
    from depute_mediatek.quantizer import NeuroPilotQuantizer

__all__ = ["NeuroPilotPartitioner", "NeuroPilotQuantizer"]
__getattr__ = lazy_exports(
    __name__, {"NeuroPilotPartitioner": ".partitioner", "NeuroPilotQuantizer": ".quantizer"}
)

"""The Core ML backend of depute. Importing it loads neither torch nor coremltools."""

from typing import TYPE_CHECKING

from depute.plugins import lazy_exports

if TYPE_CHECKING:
    from depute_coreml.inspection import compute_plan, extract
    from depute_coreml.palettes import palettize
    from depute_coreml.partitioner import CoreMLPartitioner
    from depute_coreml.quantizer import CoreMLQuantizer

__all__ = ["CoreMLPartitioner", "CoreMLQuantizer", "compute_plan", "extract", "palettize"]
__getattr__ = lazy_exports(
    __name__,
    {
        "CoreMLPartitioner": ".partitioner",
        "CoreMLQuantizer": ".quantizer",
        "compute_plan": ".inspection",
        "extract": ".inspection",
        "palettize": ".palettes",
    },
)

"""The XNNPACK backend of depute. Importing it loads neither torch nor the native library."""

from typing import TYPE_CHECKING

from depute.plugins import lazy_exports

if TYPE_CHECKING:
    from depute_xnnpack.executorch_names import XNNPACKQuantizer, get_symmetric_quantization_config
    from depute_xnnpack.partitioner import XnnpackPartitioner
    from depute_xnnpack.quantizer import XnnpackQuantizer

__all__ = [
    "XNNPACKQuantizer",
    "XnnpackPartitioner",
    "XnnpackQuantizer",
    "get_symmetric_quantization_config",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "XNNPACKQuantizer": ".executorch_names",
        "XnnpackPartitioner": ".partitioner",
        "XnnpackQuantizer": ".quantizer",
        "get_symmetric_quantization_config": ".executorch_names",
    },
    instead=dict.fromkeys(
        (
            *("ConfigPrecisionType", "XnnpackDynamicallyQuantizedPartitioner"),
            *("XnnpackFloatingPointPartitioner", "XnnpackQuantizedPartitioner"),
        ),
        "XnnpackPartitioner(), which takes float and quantized ops alike",
    ),
)

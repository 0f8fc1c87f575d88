"""The OpenVINO backend of depute. Importing it loads neither torch nor OpenVINO."""

from typing import TYPE_CHECKING

from depute.plugins import lazy_exports

if TYPE_CHECKING:
    from depute_openvino.partitioner import OpenVINOPartitioner
    from depute_openvino.quantizer import OpenVINOQuantizer

__all__ = ["OpenVINOPartitioner", "OpenVINOQuantizer"]
__getattr__ = lazy_exports(
    __name__, {"OpenVINOPartitioner": ".partitioner", "OpenVINOQuantizer": ".quantizer"}
)

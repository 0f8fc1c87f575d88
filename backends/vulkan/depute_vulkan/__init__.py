"""The Vulkan backend of depute. Importing it loads neither torch nor the native library."""

from typing import TYPE_CHECKING

from depute.plugins import lazy_exports

if TYPE_CHECKING:
    from depute_vulkan.partitioner import VulkanPartitioner
    from depute_vulkan.quantizer import VulkanQuantizer

__all__ = ["VulkanPartitioner", "VulkanQuantizer"]
__getattr__ = lazy_exports(
    __name__, {"VulkanPartitioner": ".partitioner", "VulkanQuantizer": ".quantizer"}
)

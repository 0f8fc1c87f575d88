"""The entry point through which depute discovers the Vulkan backend."""

from depute.plugins import BackendInfo, Option, hookimpl

BACKEND_ID = "DeputeVulkan"


@hookimpl
def depute_backend() -> BackendInfo:
    return BackendInfo(
        name="vulkan",
        version="0.2.0",
        ids=[BACKEND_ID],
        tolerance=1e-3,
        export_options=[
            Option("fp16", "Store weights and intermediate tensors as float16.", bool),
            Option("textures", "Keep the images between convolutions in textures.", bool),
            Option("max_binding_bytes", "The maxStorageBufferRange of the target devices.", int),
        ],
        partitioner="depute_vulkan.partitioner:VulkanPartitioner",
        preprocess="depute_vulkan.partitioner:VulkanPreprocess",
        quantizer="depute_vulkan.quantizer:VulkanQuantizer",
        library="depute_vulkan:libdepute_vulkan.so",
    )

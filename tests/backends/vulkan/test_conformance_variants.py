"""Conformance with other quantizers and with textures, in a file that gets its own core."""

import pytest

from depute.plugins import conformance
from depute_vulkan import VulkanPartitioner
from depute_xnnpack import XnnpackQuantizer


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["int8", "8da4w"])
def test_models_that_were_quantized_for_the_cpu(scheme):
    results = conformance.run("vulkan", quantizer=XnnpackQuantizer(scheme), only="*/quantized")
    print(results)
    assert results.ok and len(results.passed) > 10, str(results)


@pytest.mark.slow
@pytest.mark.parametrize("fp16", [False, True])
def test_every_convolution_on_textures(fp16):
    """The sample that a variant gets has few convolutions, and no variant has both settings."""
    only = ["conv2d", "model/convnet", "model/inverted-residual", "model/unet"]
    results = conformance.run(VulkanPartitioner(textures=True, fp16=fp16), only=only)
    assert results.ok, str(results)

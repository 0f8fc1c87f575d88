"""Replaces the steps of torchao's PT2E flow that get batch norm wrong.

Users call `prepare_pt2e`, `prepare_qat_pt2e` and `move_exported_model_to_eval` themselves, and
these steps run before a quantizer has a say, or after. So there is no way but to patch them, for as
long as the process lasts. Where torchao's own step is right, ours gives the same model.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch.fx import GraphModule

from depute.quantizers import batch_norm
from depute.quantizers._torchao import export_utils, quantize_pt2e


def _unless_handled(step: Callable[[GraphModule], Any]) -> Callable[[GraphModule], Any]:
    def guarded(model: GraphModule) -> Any:
        is_ours = any(batch_norm.HANDLED in norm.meta for norm in batch_norm.norms_of(model))
        return model if is_ours else step(model)

    return guarded


@functools.cache
def install() -> None:
    # These fold a norm into a layer whose result has other users too, share the folded weight
    # between layers, and fail on a grouped transposed convolution.
    quantize_pt2e._fuse_conv_bn_ = batch_norm.fold_batch_norms
    quantize_pt2e._fuse_linear_bn_ = lambda model: None
    # These three substitute patterns whose eps is 1e-5, whatever the layer's was.
    quantize_pt2e._fuse_conv_bn_qat = _unless_handled(quantize_pt2e._fuse_conv_bn_qat)
    quantize_pt2e._fold_conv_bn_qat = _unless_handled(quantize_pt2e._fold_conv_bn_qat)
    export_utils._replace_batchnorm = batch_norm.set_training

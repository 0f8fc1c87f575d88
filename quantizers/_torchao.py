"""All that depute imports from torchao, with the private names that it uses or patches."""

import functools
import logging
from collections.abc import Callable
from typing import Any

# Importing torchao logs warnings about GPU libraries, which depute does not use.
_disabled = logging.root.manager.disable
logging.disable(logging.WARNING)
try:
    from torchao.quantization.pt2e import FakeQuantizeBase, export_utils, quantize_pt2e
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import (
        FixedQParamsQuantizationSpec,
        QuantizationAnnotation,
        QuantizationSpec,
        Quantizer,
        SharedQuantizationSpec,
    )
    from torchao.quantization.pt2e.quantizer.composable_quantizer import ComposableQuantizer
finally:
    logging.disable(_disabled)

__all__ = [
    "ComposableQuantizer",
    "FakeQuantizeBase",
    "FixedQParamsQuantizationSpec",
    "QuantizationSpec",
    "Quantizer",
    "SharedQuantizationSpec",
    "convert_pt2e",
    "prepare_pt2e",
]


def annotation(input_specs: dict[Any, Any]) -> Any:
    return QuantizationAnnotation(input_specs, _annotated=True)


def is_annotation(value: Any) -> bool:
    return bool(getattr(value, "_annotated", False))


@functools.cache
def patch_batch_norm(
    fold: Callable[..., Any], set_training: Callable[..., Any], is_handled: Callable[[Any], bool]
) -> None:
    """Replace the passes of torchao's PT2E flow that get batch norm wrong.

    Users call `prepare_pt2e`, `prepare_qat_pt2e` and `move_exported_model_to_eval` themselves, and
    those run these passes without asking the quantizer. So the patches last as long as the process.
    Where torchao's pass is right, its replacement gives the same model.
    """

    def unless_handled(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda model: model if is_handled(model) else original(model)

    # These two passes of torchao have three faults. They fold a norm even if the layer's result has
    # other users, they share a folded weight between layers, and they fail on a grouped transposed
    # convolution.
    quantize_pt2e._fuse_conv_bn_ = fold
    quantize_pt2e._fuse_linear_bn_ = lambda model: None
    # torchao's next three passes swap in patterns whose eps is 1e-5, whatever the layer's eps was.
    quantize_pt2e._fuse_conv_bn_qat = unless_handled(quantize_pt2e._fuse_conv_bn_qat)
    quantize_pt2e._fold_conv_bn_qat = unless_handled(quantize_pt2e._fold_conv_bn_qat)
    export_utils._replace_batchnorm = set_training

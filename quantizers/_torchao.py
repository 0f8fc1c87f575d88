"""What we use of torchao, imported without its warnings about GPU libraries."""

import logging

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
    "QuantizationAnnotation",
    "QuantizationSpec",
    "Quantizer",
    "SharedQuantizationSpec",
    "convert_pt2e",
    "export_utils",
    "prepare_pt2e",
    "quantize_pt2e",
]

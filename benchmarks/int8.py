"""The int8 workloads. Each engine quantizes with its own tool, which counts as export time.

Convolutional networks are quantized statically, and transformers dynamically, with per-channel
weights. Calibration sees only the example, which is enough for timing.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

# For each int8 workload: its float workload, and whether quantization is dynamic.
ROWS = {
    "mobilenet_v2_int8": ("mobilenet_v2", False),
    "resnet18_int8": ("resnet18", False),
    "resnet50_int8": ("resnet50", False),
    "minilm_int8": ("minilm", True),
    "vit_base_int8": ("vit_base", True),
}


def export_depute(program: Any, inputs: Any, path: Path, dynamic: bool) -> Callable[[], bytes]:
    from depute import export, quantize
    from depute_xnnpack import XnnpackQuantizer

    def timed() -> bytes:
        quantizer = XnnpackQuantizer("int8-dynamic" if dynamic else "int8")
        quantized = quantize(program, inputs, quantizer=quantizer, calibration=[inputs])
        return export(quantized, partitioners=["xnnpack"]).buffer

    return timed


def export_executorch(
    program: Any, inputs: Any, path: Path, dynamic: bool, calibration: Any = None
) -> Callable[[], bytes]:
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as theirs
    from executorch.exir import to_edge_transform_and_lower
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    def timed() -> bytes:
        config = theirs.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=dynamic)
        quantizer = theirs.XNNPACKQuantizer().set_global(config)
        if dynamic:
            # Skip this pass: only static schemes need it, and it turns MiniLM's indices to floats.
            quantizer.transform_for_annotation = lambda model: model
        prepared = prepare_pt2e(program.module(), quantizer)
        with torch.no_grad():
            for sample in calibration or [inputs]:
                prepared(*sample)
        quantized = torch.export.export(convert_pt2e(prepared), inputs)
        edge = to_edge_transform_and_lower(quantized, partitioner=[XnnpackPartitioner()])
        return bytes(edge.to_executorch().buffer)

    return timed


def export_onnx(program: Any, inputs: Any, path: Path, dynamic: bool) -> Callable[[], None]:
    import onnxscript  # noqa: F401
    import torch.onnx
    from onnxruntime import quantization as theirs

    class Reader(theirs.CalibrationDataReader):
        def __init__(self, names: list[str]) -> None:
            self.feeds = iter([{name: x.numpy() for name, x in zip(names, inputs, strict=True)}])

        def get_next(self) -> Any:
            return next(self.feeds, None)

    def timed() -> None:
        model = torch.onnx.export(program, verbose=False).model_proto
        # ONNX Runtime's quantizer reshapes some weights, and then fails on their recorded shapes.
        del model.graph.value_info[:]
        if dynamic:
            kinds = ["MatMul", "Gemm"]
            theirs.quantize_dynamic(model, path, op_types_to_quantize=kinds, per_channel=True)
        else:
            # Unsigned activations are ONNX Runtime's fast path on x86.
            reader, unsigned = Reader([x.name for x in model.graph.input]), theirs.QuantType.QUInt8
            theirs.quantize_static(model, path, reader, per_channel=True, activation_type=unsigned)

    return timed


EXPORTERS = {"depute": export_depute, "executorch": export_executorch, "onnxruntime": export_onnx}

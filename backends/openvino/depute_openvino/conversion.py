"""Converts a subgraph to an OpenVINO model, with OpenVINO's own front end for PyTorch."""

import functools
import re
from typing import Any

import torch

from depute.partitioners import Port, Subgraph
from depute.plugins import Unsupported
from depute_openvino.quantized_ops import EXTENSIONS, hide_boolean_casts
from depute_openvino.sdk import TorchFXPythonDecoder, ov

_TYPES = {
    torch.float32: ov.Type.f32,
    torch.float16: ov.Type.f16,
    torch.bfloat16: ov.Type.bf16,
    torch.int64: ov.Type.i64,
    torch.int32: ov.Type.i32,
    torch.int8: ov.Type.i8,
    torch.uint8: ov.Type.u8,
    torch.bool: ov.Type.boolean,
}
_HANDLE = "debug_handle"


@functools.cache
def _front_ends() -> Any:
    return ov.frontend.FrontEndManager()


@functools.cache
def _core() -> Any:
    return ov.Core()


def _type(port: Port) -> Any:
    if port.dtype not in _TYPES or (port.is_number and port.dtype != torch.int64):
        raise Unsupported(f"OpenVINO does not compute in {port.dtype}")
    if 0 in port.max_shape:
        raise Unsupported("a tensor is empty")
    return _TYPES[port.dtype]


def _shape(port: Port) -> Any:
    return ov.PartialShape([-1 if size is None else size for size in port.shape])


def _last_line(error: Exception) -> str:
    """Return the line of OpenVINO's message that gives the cause, without any generated names."""
    lines = [line for line in str(error).splitlines() if line.strip(" -")]
    causes = [line for line in lines if "No conversion rule" in line] or lines[-1:]
    return re.sub(r"_\d+\b", "", causes[0].strip(" -"))[:200]


def _mark(decoder: Any, node: Any) -> None:
    # OpenVINO also makes a decoder for each list argument, which has no FX node.
    source = getattr(decoder, "pt_module", None)
    if isinstance(source, torch.fx.Node) and "debug_handle" in source.meta:
        node.get_rt_info()[_HANDLE] = str(source.meta["debug_handle"])


def convert(subgraph: Subgraph) -> Any:
    """Convert a subgraph. Its mutable buffers become extra inputs and outputs, after its own."""
    initial = {state.name: state.initial for state in subgraph.states}
    states = [Port(name, x.dtype, x.shape, x.shape, x.shape) for name, x in initial.items()]
    inputs, outputs = subgraph.inputs + states, subgraph.outputs + states
    types = list(map(_type, inputs + outputs))
    front_end = _front_ends().load_by_framework("pytorch")
    for extension in EXTENSIONS:
        front_end.add_extension(extension)
    try:
        # Hold the decoder in a variable, because the front end does not keep it alive.
        decoder = TorchFXPythonDecoder(subgraph.module, mark_node_callback=_mark)
        loaded = front_end.load(decoder)
        for place, port, kind in zip(loaded.get_inputs(), inputs, types, strict=False):
            loaded.set_partial_shape(place, _shape(port))
            loaded.set_element_type(place, kind)
        model = front_end.convert(loaded)
    except Exception as error:
        raise Unsupported(f"OpenVINO cannot convert it: {_last_line(error)}") from None
    if (len(model.inputs), len(model.outputs)) != (len(inputs), len(outputs)):
        raise Unsupported("OpenVINO gives it another number of inputs or outputs")
    for made, port in zip(model.outputs, outputs, strict=True):
        found = made.get_element_type(), made.get_partial_shape()
        if found[0] != _type(port) or not found[1].compatible(_shape(port)):
            raise Unsupported(f"OpenVINO's result is {found[0].get_type_name()}{found[1]}")
    hide_boolean_casts(model)
    return model


def check_on_cpu(model: Any) -> None:
    """Raise Unsupported unless OpenVINO's CPU plugin supports every op of the model.

    The CPU is asked whatever the target device is. Every machine has one, so export gives the same
    file anywhere.
    """
    try:
        taken = _core().query_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    except RuntimeError as error:
        raise Unsupported(f"OpenVINO cannot compile it: {_last_line(error)}") from None
    for op in model.get_ops():
        needs_kernel = op.get_type_name() not in ("Parameter", "Constant", "Result")
        if needs_kernel and op.get_friendly_name() not in taken:
            raise Unsupported(f"OpenVINO has no kernel for its {op.get_type_name()}")


def drop_tensor_names(model: Any) -> None:
    for op in model.get_ops():
        for output in op.outputs():
            output.get_tensor().set_names(set())


def name_by_handles(model: Any) -> set[int]:
    """Name each op "DEBUG_HANDLE.POSITION", which is reproducible, and return the handles."""
    model.set_friendly_name("partition")
    handles = set()
    for position, op in enumerate(model.get_ordered_ops()):
        info = op.get_rt_info()
        handles.add(handle := int(info[_HANDLE].astype(str)) if _HANDLE in info else -1)
        op.set_friendly_name(f"{handle}.{position}")
        for key in list(info):
            del info[key]
    return handles - {-1}

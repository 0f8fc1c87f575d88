"""Wraps a QNN context binary that was compiled elsewhere as a depute program."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch.fx import Node

import depute
from depute.graph import arguments, constant_of, operators
from depute.plugins import CompileSpec, Partitioner, PreprocessResult, Unsupported
from depute_qualcomm import compiler
from depute_qualcomm.blob import Blob, Port, parse, with_context
from depute_qualcomm.chips import CHIPS, Chip, find_chip
from depute_qualcomm.drawing import dtype_name
from depute_qualcomm.plugin import BACKEND_ID

WRAPPED = CompileSpec("wrapped", b"1")
_DTYPES = {"bool8": "bool"} | {
    f"{sign}fixed{bits}": f"{sign.strip('s')}int{bits}" for sign in "su" for bits in (8, 16, 32)
}
_TAKEN = "bool float16 float32 int8 int16 int32 int64 uint8 uint16"


@torch.library.custom_op("depute_qualcomm::context", mutates_args=())
def _context(inputs: list[torch.Tensor], context: torch.Tensor, blob: str) -> list[torch.Tensor]:
    raise NotImplementedError("only the HTP runs a context binary")


@_context.register_fake
def _(inputs: list[torch.Tensor], context: torch.Tensor, blob: str) -> list[torch.Tensor]:
    return list(map(_zeros, parse(bytes.fromhex(blob)).outputs))


def _zeros(port: Port) -> torch.Tensor:
    dtype = getattr(torch, onnx.helper.tensor_dtype_to_np_dtype(port.dtype).name)
    return torch.zeros(port.shape, dtype=dtype)


class _Graph(torch.nn.Module):
    def __init__(self, context: torch.Tensor, blob: Blob) -> None:
        super().__init__()
        self.context, self.blob = context, bytes(blob).hex()

    def forward(self, *inputs: torch.Tensor) -> Any:
        return tuple(_context(list(inputs), self.context, self.blob))


class _ContextPartitioner(Partitioner):
    backend_id = BACKEND_ID
    compile_specs = (WRAPPED,)

    def supports(self, node: Node) -> bool:
        return node.target is torch.ops.depute_qualcomm.context.default


def unwrap(program: torch.export.ExportedProgram) -> PreprocessResult:
    (node,) = operators(program.graph)
    given: Any = arguments(node)
    blob, context = parse(bytes.fromhex(given["blob"])), constant_of(given["context"])
    assert context is not None
    return with_context(blob, context.numpy().tobytes(), blob.graph_name, shared=True)


def wrap_context(source: str | os.PathLike[str] | bytes, soc: str | None = None) -> depute.Program:
    """Return a program that runs a context binary, such as one from Qualcomm AI Hub.

    A single graph becomes the method "forward", and several graphs keep their names. Quantized
    inputs and outputs are passed as integers. `soc` is needed only if the binary names no chip.
    """
    try:
        binary = source if isinstance(source, bytes) else Path(source).read_bytes()
        model, graphs = compiler.describe(binary)
    except (OSError, Unsupported) as why:
        raise depute.ExportError(f"cannot read the context binary: {why}") from None
    chip, context = _chip(model, soc), torch.frombuffer(bytearray(binary), dtype=torch.uint8)
    methods = {}
    for name, ends in graphs.items():
        inputs, outputs = ([_port(*tensor) for tensor in tensors] for tensors in ends)
        blob = Blob(
            soc=chip.name,
            soc_model=chip.model,
            inputs=inputs,
            outputs=outputs,
            graph_name=name,
            graph_count=len(graphs),
        )
        captured = torch.export.export(_Graph(context, blob), tuple(map(_zeros, inputs)))
        methods[name if len(graphs) > 1 else "forward"] = captured
    partitioner = _ContextPartitioner()
    partitioner.chip = chip.name
    return depute.export(methods, partitioners=[partitioner], check=False)


def _chip(model: int, soc: str | None) -> Chip:
    named = next((chip for chip in CHIPS if chip.model == model), None)
    if soc is None:
        if named is None:
            raise depute.ExportError("the context binary names no known chip. Give `soc`")
        return named
    if model and named != find_chip(soc):
        built = named.name if named else f"chip number {model}"
        raise depute.ExportError(f"the context binary was compiled for the {built}, not the {soc}")
    return find_chip(soc)


def _port(name: str, code: int, shape: list[int], scale: float, zero_point: int) -> Port:
    dtype = _DTYPES.get(dtype_name(code), dtype_name(code))
    if dtype not in _TAKEN.split():
        raise depute.ExportError(f"the context binary's {name} is {dtype}; these work: {_TAKEN}")
    number = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return Port(name, number, shape, scale=scale, zero_point=zero_point)

"""Runs the backend's blobs on a host, with Arm's TOSA reference model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from depute import BackendError, LoadError, Unavailable
from depute.plugins import Backend, CompileSpec, Context, ToolFailed, Worker
from depute_arm import blobs

_DTYPES = {"FP32": "float32", "FP16": "float16"}
# The subprocess in which the reference model and the Vela compiler run.
worker = Worker()


@dataclass(frozen=True)
class _Graph:
    tosa: bytes
    context: Context


class ReferenceModel(Backend):
    @classmethod
    def devices(cls) -> dict[str, str]:
        return {"reference": "Arm's TOSA reference model"}

    def init(self, blob: bytes, compile_specs: Sequence[CompileSpec], context: Context) -> _Graph:
        if blobs.is_for_ethos_u(blob):
            try:
                blob = context.named_data(blobs.host_copy_key(blob))
            except LoadError:
                raise Unavailable(
                    "there is no Ethos-U here, and the file holds no TOSA for this blob. Export it "
                    "with host_copy=True, and give its .ptd file, if any, as `weights`. Otherwise "
                    "the blob is damaged, or depute did not write it"
                ) from None
        tosa = blobs.TOSA.unseal(blob, "the TOSA blob")
        try:
            found, _ = worker.call(_signature, tosa)
        except ToolFailed as why:
            raise LoadError(f"the blob is not valid TOSA: {why}") from None
        given = [
            [form and (form[0], tuple(form[1]) or (1,)) for form in forms]
            for forms in (context.inputs, context.outputs)
        ]
        if found != given:
            raise LoadError(f"the blob's inputs and outputs are {found}, but the call has {given}")
        return _Graph(tosa, context)

    def execute(self, handle: _Graph, inputs: list[Any], outputs: list[Any]) -> None:
        arrays = [np.ascontiguousarray(x) for x in inputs]
        try:
            with handle.context.event("TOSA reference model"):
                results, _ = worker.call(_run, handle.tosa, arrays)
        except ToolFailed as why:
            said = [line for line in why.printed.splitlines() if "TOSA spec in" not in line]
            message = " ".join([why.cause, *filter(None, said[:3])])
            raise BackendError(f"the TOSA reference model failed: {message}") from None
        for output, result in zip(outputs, results, strict=True):
            output[...] = result.reshape(output.shape)


def _signature(tosa: bytes) -> list[list[tuple[str, tuple[int, ...]]]]:
    from tosa_tools import tosa_serializer

    reader = tosa_serializer.TosaSerializer("")
    if not reader.deserializeFlatbuffer(tosa):
        raise ValueError("it cannot be read")
    block = reader.regions[0].basicBlocks[0]
    return [
        [
            (_DTYPES.get(tensor.dtype.name, tensor.dtype.name.lower()), tuple(tensor.shape))
            for tensor in map(block.tensors.__getitem__, names)
        ]
        for names in (block.inputs, block.outputs)
    ]


def _run(tosa: bytes, inputs: list[np.ndarray]) -> list[np.ndarray]:
    from tosa_tools.tosa_reference_model import GraphStatus, run

    outputs, status = run(tosa, inputs, tosa_level="EIGHTK")
    if status == GraphStatus.TOSA_UNPREDICTABLE:
        raise ValueError(
            "TOSA leaves the result open, as for an index out of range or an overflow."
        )
    if status != GraphStatus.TOSA_VALID:
        raise ValueError("the graph is not valid.")
    return list(outputs)

"""The buffers and nodes of a blob, before they are numbered."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from depute.partitioners import Builder
from depute.plugins import CompileSpec, Unsupported, target_runtime
from depute_xnnpack import schema

UNCLAMPED = (-math.inf, math.inf)


@dataclass(eq=False)
class Buffer:
    """Dense memory: a value of the blob."""

    sizes: tuple[Any, ...]
    dtype: torch.dtype = torch.float32
    # Of a constant, in any strides.
    data: torch.Tensor | None = None


@dataclass
class Node:
    kind: str
    # Those that name values are Buffers.
    fields: dict[str, Any]
    output: Buffer
    clamp: tuple[float, float]
    debug_handle: int | None

    def inputs(self) -> list[Buffer]:
        return [field for field in self.fields.values() if isinstance(field, Buffer)]


class Emitter(Builder):
    """What rules write to."""

    def __init__(self, compile_specs: Sequence[CompileSpec]) -> None:
        super().__init__(compile_specs)
        self.for_executorch = target_runtime() == "executorch"
        self._nodes: list[Node] = []
        # Lets each change of layout be made once.
        self.transposed: dict[tuple[Buffer, tuple[int, ...]], Buffer] = {}

    def emit(
        self,
        kind: str,
        shape: Sequence[Any],
        /,
        *,
        clamp: tuple[float, float] = UNCLAMPED,
        dtype: torch.dtype = torch.float32,
        **fields: Any,
    ) -> Buffer:
        """Add a node whose result has this shape in memory."""
        if self.for_executorch and kind in schema.EXTENSIONS:
            raise Unsupported(f"it needs the node {kind}, which ExecuTorch's XNNPACK backend lacks")
        if len(shape) > schema.MAX_RANK:
            raise Unsupported(f"it needs {len(shape)} dims; XNNPACK has at most {schema.MAX_RANK}")
        output = Buffer(tuple(shape), dtype)
        handle = self.node.meta.get("debug_handle") if hasattr(self, "node") else None
        self._nodes.append(Node(kind, fields, output, clamp, handle))
        return output

    def weights(self, data: torch.Tensor) -> Buffer:
        """A constant. Our runtime widens fp16 as it loads; ExecuTorch's would compute in fp16."""
        half = data.dtype == torch.float16 and not self.for_executorch
        return Buffer(tuple(data.shape), torch.float16 if half else torch.float32, data.detach())

    def convert(self, buffer: Buffer, dtype: torch.dtype) -> Buffer:
        return self.emit("Convert", buffer.sizes, dtype=dtype, input=buffer)

    def nodes_behind(self, outputs: Sequence[Buffer]) -> list[Node]:
        needed, live = set(outputs), []
        for node in reversed(self._nodes):
            if node.output in needed:
                needed.update(node.inputs())
                live.append(node)
        return live[::-1]

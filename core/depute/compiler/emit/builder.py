"""Appends a method's instructions, and makes the slots (tensors and numbers) that they use."""

import abc
import math
import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from depute._torch import sym_sqrt
from depute.compiler.capture.bounds import largest_sizes
from depute.compiler.diagnostics import refusal
from depute.compiler.ir.instructions import Instruction, Listing, NumberSlot, Storage, TensorSlot
from depute.compiler.lowering.portable import Kernels, storage_problem
from depute.graph.nodes import source_of
from depute.graph.sizes import expressions
from depute.program import short_source

aten = torch.ops.aten

# The kernel for each op on sizes and other numbers.
NUMBER_KERNELS = {
    aten.sym_size.int: "aten::sym_size.int",
    aten.sym_numel.default: "aten::sym_numel",
    aten._local_scalar_dense.default: "aten::_local_scalar_dense",
    aten.item.default: "aten::_local_scalar_dense",
    **{
        function: f"executorch_prim::{function.__name__}.Scalar"
        for function in (
            *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.truediv),
            *(operator.mod, operator.neg, operator.eq, operator.gt, operator.lt, operator.ge),
            *(operator.le, torch.sym_max, torch.sym_min, torch.sym_float, torch.sym_int),
            *(torch.sym_not, torch.sym_ite, math.ceil, math.trunc, round),
        )
    },
    **{
        function: f"depute::{function.__name__.strip('_')}.Scalar"
        for function in (
            *(operator.ne, operator.and_, operator.or_, operator.pow, operator.abs),
            *(math.floor, math.sqrt),
        )
    },
    sym_sqrt: "depute::sqrt.Scalar",
}


class InstructionBuilder(abc.ABC):
    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels
        self.listing = Listing()
        self.node: Node

    @abc.abstractmethod
    def graph(self, graph: Graph, slots: dict[Node, Any]) -> list[Any]:
        """Emit a graph whose inputs are in `slots`, and return its results."""

    def new_slot(self, value: Any) -> Any:
        """Make a slot for a fake tensor or a number, or a list of slots for a list of them."""
        if isinstance(value, (list, tuple)):
            return [self.new_slot(item) for item in value]
        if isinstance(value, torch.SymInt):
            return NumberSlot(int(value.node.hint or 0))
        if isinstance(value, (torch.SymFloat, torch.SymBool)):
            return NumberSlot(0.0 if isinstance(value, torch.SymFloat) else False)
        if not isinstance(value, torch.Tensor):
            return NumberSlot(value) if isinstance(value, (int, float)) else value
        if problem := storage_problem(value):
            raise refusal(self.node, problem, "Convert it in the model, or before")
        sizes, shape = largest_sizes(self.node, value), expressions(value)
        storage = Storage("work", math.prod(sizes) * value.dtype.itemsize)
        return TensorSlot(value.dtype, sizes, shape, storage, dynamic=list(shape) != sizes)

    def like(self, slot: TensorSlot) -> TensorSlot:
        storage = Storage("work", slot.size)
        return TensorSlot(slot.dtype, slot.sizes, slot.shape, storage, dynamic=slot.dynamic)

    def emit(self, instruction: Instruction) -> Instruction:
        instruction.source, instruction.node = short_source(source_of(self.node)), self.node
        self.listing.instructions.append(instruction)
        return instruction

    def kernel(self, name: str, args: list[Any], fills: Any = ()) -> Instruction:
        if name not in self.kernels.traits:
            raise refusal(self.node, f"ExecuTorch has no {name}", 'Export with runtime="depute"')
        return self.emit(Instruction("kernel", name, args, list(fills)))

    def number(self, op: Any, args: list[Any], result: NumberSlot | None = None) -> NumberSlot:
        result = result or NumberSlot(0)
        self.kernel(NUMBER_KERNELS[op], [*args, result])
        return result

    def size(self, tensor: TensorSlot, dim: int) -> NumberSlot:
        return self.number(aten.sym_size.int, [tensor, dim])

    def assign(self, target: Any, source: Any) -> None:
        if isinstance(target, TensorSlot):
            self.kernel("aten::clone.out", [source, None, target, target], [target])
        elif target is not None:
            self.emit(Instruction("move", None, [source, target]))

    def clone(self, slot: Any) -> Any:
        if not isinstance(slot, (TensorSlot, NumberSlot)):
            return slot
        copy = self.like(slot) if isinstance(slot, TensorSlot) else NumberSlot(slot.initial)
        self.assign(copy, slot)
        return copy

"""Converts a graph of kernels, delegates and control flow to a list of instructions."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from depute._torch import schema_of
from depute.compiler.diagnostics import refusal
from depute.compiler.emit import control_flow
from depute.compiler.emit.builder import NUMBER_KERNELS, InstructionBuilder
from depute.compiler.ir.delegate import Delegate
from depute.compiler.ir.instructions import Instruction, Listing, ListOf, Storage, TensorSlot
from depute.compiler.ir.range_check import CHECKS
from depute.compiler.lowering.portable import Trait
from depute.format import schema
from depute.graph.nodes import (
    arguments,
    constant_of,
    dtype_name,
    is_getitem,
    is_operator,
    leaves,
    outputs,
    placeholders,
    state_of,
    writes,
)
from depute.graph.views import RESHAPES, alias_offset

aten = torch.ops.aten

# The kernel for each runtime assertion.
ASSERT_KERNELS = {
    aten._assert_scalar.default: "aten::_assert_scalar",
    aten._assert_async.msg: "aten::_assert_async.msg",
    aten._assert_async.default: "aten::_assert_async.msg",
}


class Linearizer(InstructionBuilder):
    def method(self, graph: Graph) -> Listing:
        slots: dict[Node, Any] = {}
        for self.node in placeholders(graph):
            if "constant" not in self.node.meta:
                slots[self.node] = self._declare(self.node)
        targets = [slots[written] for written in writes(graph)]
        results = self.graph(graph, slots)
        # Mutated buffers and inputs are overwritten below, so copy any result that aliases one.
        overwritten = {target.storage for target in targets}
        for i, result in enumerate(results):
            if not isinstance(result, TensorSlot) or (i < len(targets) and result is targets[i]):
                continue
            borrowed = result.storage.kind == "input" or (
                result.is_view and self.kernels.for_executorch
            )
            if result.storage in overwritten or (borrowed and i >= len(targets)):
                results[i] = self.clone(result)
        for target, result in zip(targets, results, strict=False):
            if result is not target:
                copy = self.kernel("aten::copy_", [target, result, False, target], [target])
                self.listing.write_backs.append(copy)
        self.listing.outputs = results[len(targets) :]
        return self.listing

    def _declare(self, node: Node) -> Any:
        slot = self.new_slot(node.meta["val"])
        if state := state_of(node):
            slot.storage.kind, slot.storage.state = "state", state
            return slot
        self.listing.inputs.append(slot)
        if isinstance(slot, TensorSlot):
            slot.storage.kind = "input"
            # ExecuTorch's runtime does not convert an input's layout, so the file declares the
            # example's channels-last order, and a kernel converts the input to row-major.
            if self.kernels.for_executorch and node.meta.get("channels_last"):
                if node in writes(node.graph):
                    raise refusal(node, "it is channels-last and mutated", "Make it contiguous")
                slot.channels_last, plain = True, self.like(slot)
                order = ListOf("List[int]", range(4))
                name = "dim_order_ops::_to_dim_order_copy.out"
                self.kernel(name, [slot, False, order, plain, plain], [plain])
                return plain
        return slot

    def graph(self, graph: Graph, slots: dict[Node, Any]) -> list[Any]:
        for node in graph.nodes:
            self.node = node
            if (constant := constant_of(node)) is not None:
                slots[node] = slot = self.new_slot(node.meta["val"])
                slot.storage.kind, slot.storage.constant = "constant", constant
            elif node.op == "get_attr":
                slots[node] = node.meta.get("body")
            elif node.op == "call_function":
                slots[node] = self._call(node, slots)
        return list(map_arg(outputs(graph), slots.__getitem__))

    def _call(self, node: Node, slots: dict[Node, Any]) -> Any:
        op = node.target
        if is_operator(node):
            return self._operator(node, map_arg(arguments(node), slots.__getitem__))
        args: Any = map_arg(node.args, slots.__getitem__)
        if is_getitem(node):
            return args[0][args[1]]
        if isinstance(op, Delegate):
            if self.kernels.for_executorch and op.spec.backend_id not in op.plugin.executorch_ids:
                problem = f'ExecuTorch cannot run the blobs of the plugin "{op.plugin.name}"'
                raise refusal(node, problem, 'Export without it, or with runtime="depute"')
            results = self.new_slot(node.meta["val"])
            self.emit(Instruction("delegate", op, [*args, *results], results))
            return results
        if op in control_flow.EMITTERS:
            return control_flow.EMITTERS[op](self, node, *args)
        if op in ASSERT_KERNELS:
            message = args[1] if len(args) > 1 else "an assertion in the model failed"
            return self.kernel(ASSERT_KERNELS[op], [args[0], message])
        if op in CHECKS:
            given = [ListOf("List[Tensor]", x) if isinstance(x, list) else x for x in args]
            return self.kernel(op.name(), given)
        if op is torch.sym_sum:
            total, *rest = args[0] if len(args) == 1 else args
            for term in rest:
                total = self.number(operator.add, [total, term])
            return total
        if op is operator.pos:
            return args[0]
        if op is round:
            if any(digits is not None for digits in args[1:]):
                raise refusal(node, "a size can be rounded only to an integer", "Round a tensor")
            args = args[:1]
        if op is operator.mod and self.kernels.for_executorch:
            # ExecuTorch's result has the sign of the dividend, and Python's that of the divisor.
            args = [self.number(operator.add, [self.number(op, list(args)), args[1]]), args[1]]
        if op in NUMBER_KERNELS:
            return self.number(op, list(args), self.new_slot(node.meta["val"]))
        if "auto_functionalized" in str(op):
            raise refusal(node, f"{args[0]} writes to its arguments", "Make it return its results")
        raise refusal(node, "the runtime cannot do this", "Write this part with tensor ops")

    def _operator(self, node: Node, given: Any) -> Any:
        result = self.new_slot(node.meta["val"])
        if (offset := alias_offset(node)) is not None:
            base: TensorSlot = given["self"]
            placed = not base.is_view and base.storage.kind in ("work", "state")
            if placed and not base.dynamic and not result.dynamic:
                result.storage = base.storage
                result.offset = base.offset + offset * base.dtype.itemsize
                return result
            if node.target in RESHAPES or (result.size == base.size and not base.dynamic):
                return self._view(base, result, given.get("size"))
        kernel = self.kernels.find(node.target)
        assert kernel is not None
        args = [_literal(given[p.name], p.type) for p in kernel.parameters]
        results = [_nothing() if slot is None else slot for slot in leaves(result)]
        listed = ListOf("List[Tensor]", results)
        # ExecuTorch's calling convention lists the outputs twice: as out arguments and as results.
        if isinstance(result, TensorSlot):
            args += [result, result]
        elif len(schema_of(node.target).returns) == 1:
            args += [listed, listed]
        else:
            args += [*results, listed]
        self.kernel(kernel.name, args, results).in_place = Trait.IN_PLACE in kernel.traits
        return result

    def _view(self, base: TensorSlot, view: TensorSlot, sizes: Any) -> TensorSlot:
        if sizes is None:
            varying = (dim for dim, size in enumerate(base.shape) if not isinstance(size, int))
            sizes = [
                size if isinstance(size, int) else self.size(base, next(varying))
                for size in view.shape
            ]
        view.storage, view.offset, view.is_view = base.storage, base.offset, True
        self.kernel("executorch_prim::et_view.default", [base, ListOf("List[int]", sizes), view])
        return view


def _nothing() -> TensorSlot:
    """An empty tensor in place of an output that the op does not compute."""
    return TensorSlot(torch.uint8, [0], (0,), Storage("work", 0))


def _literal(value: Any, type: str) -> Any:
    if isinstance(value, torch.dtype):
        return schema.DTYPES[dtype_name(value)][0]
    if isinstance(value, (torch.device, torch.layout, torch.memory_format, torch.Generator)):
        return None
    type = type.removeprefix("Optional[")
    if type.startswith("List[") and value is not None:
        return ListOf(type, leaves(value))
    return float(value) if type.startswith("float") and isinstance(value, int) else value

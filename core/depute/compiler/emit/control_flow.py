"""Emits branches and loops as jumps. Each branch or loop copies its results into new slots."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from depute.compiler.emit.builder import InstructionBuilder
from depute.compiler.ir.instructions import Instruction, NumberSlot, TensorSlot
from depute.graph.nodes import leaves, placeholders


def _inline(out: InstructionBuilder, caller: Node, body: Graph, inputs: Sequence[Any]) -> list[Any]:
    results = out.graph(body, dict(zip(placeholders(body), inputs, strict=True)))
    out.node = caller
    return results


def _here(out: InstructionBuilder) -> int:
    return len(out.listing.instructions)


def _jump_unless(out: InstructionBuilder, condition: Any, destination: int = -1) -> Instruction:
    return out.emit(Instruction("jump", destination, [condition]))


def _repeat_unless(out: InstructionBuilder, condition: Any, start: int) -> None:
    out.listing.loops.append((start, _here(out)))
    _jump_unless(out, condition, start)


def _cond(
    out: InstructionBuilder, node: Node, test: Any, if_true: Graph, if_false: Graph, operands: Any
) -> list[Any]:
    results = out.new_slot(leaves(node.meta["val"]))

    def branch(body: Graph) -> None:
        for result, value in zip(results, _inline(out, node, body, operands), strict=True):
            out.assign(result, value)

    to_false = _jump_unless(out, test)
    branch(if_true)
    to_end = _jump_unless(out, False)
    to_false.target = _here(out)
    branch(if_false)
    to_end.target = _here(out)
    return list(results)


def _start_carrying(out: InstructionBuilder, node: Node, initial: Any) -> list[Any]:
    carried = out.new_slot(leaves(node.meta["val"])[: len(initial)])
    for slot, value in zip(carried, initial, strict=True):
        out.assign(slot, value)
    return list(carried)


def _carry(out: InstructionBuilder, carried: list[Any], values: list[Any]) -> None:
    """Copy the next iteration's values into the loop-carried slots.

    A value that aliases one of those slots is cloned first, so that it is not overwritten too
    early.
    """
    old = {slot.storage if isinstance(slot, TensorSlot) else slot for slot in carried}
    changes = [
        (slot, out.clone(value) if getattr(value, "storage", value) in old else value)
        for slot, value in zip(carried, values, strict=True)
        if value is not slot
    ]
    for slot, value in changes:
        out.assign(slot, value)


def _while_loop(
    out: InstructionBuilder, node: Node, test: Graph, body: Graph, initial: Any, others: Any
) -> list[Any]:
    carried = _start_carrying(out, node, initial)
    start = _here(out)
    (go_on,) = _inline(out, node, test, [*carried, *others])
    to_end = _jump_unless(out, go_on)
    _carry(out, carried, _inline(out, node, body, [*carried, *others]))
    _repeat_unless(out, False, start)
    to_end.target = _here(out)
    return carried


def _scan(
    out: InstructionBuilder, node: Node, body: Graph, initial: Any, sequences: Any, others: Any
) -> list[Any]:
    """Emit a scan. As in PyTorch, the body runs at least once, so an empty sequence is an error."""
    carried = _start_carrying(out, node, initial)
    stacks = out.new_slot(leaves(node.meta["val"])[len(carried) :])
    length, index = out.size(sequences[0], 0), NumberSlot(0)
    out.assign(index, 0)
    start = _here(out)
    rows = []
    for sequence, row_node in zip(sequences, placeholders(body)[len(carried) :], strict=False):
        rows.append(row := out.new_slot(row_node.meta["val"]))
        out.kernel("aten::select_copy.int_out", [sequence, 0, index, row, row], [row])
    results = _inline(out, node, body, [*carried, *rows, *others])
    for stack, row in zip(stacks, results[len(carried) :], strict=True):
        if stack is not None:
            stack.dynamic = True  # it grows by one row in each iteration
            out.kernel("executorch_prim::et_copy_index.tensor", [stack, row, index], [stack])
    _carry(out, carried, results[: len(carried)])
    out.number(operator.add, [index, 1], index)
    _repeat_unless(out, out.number(operator.ge, [index, length], NumberSlot(False)), start)
    return [*carried, *stacks]


_ops = torch.ops.higher_order
EMITTERS: dict[Any, Callable[..., list[Any]]] = {
    _ops.cond: _cond,
    _ops.while_loop: _while_loop,
    _ops.scan: _scan,
    _ops.map_impl: lambda out, node, body, *operands: _scan(out, node, body, (), *operands),
}

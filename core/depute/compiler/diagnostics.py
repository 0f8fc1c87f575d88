"""Errors that point at the user's code."""

from typing import Any

import torch
from torch.fx import Node

from depute._torch import OpOverload
from depute.errors import ExportError
from depute.graph.nodes import dtype_name, module_of, op_name, source_of, values_of


def show(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{dtype_name(value.dtype)}{list(value.shape)}"
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(show, value))}]"
    return repr(value)


def describe(node: Node) -> str:
    """Format a node as its op and arguments, such as `aten.mm(float32[2, 3], float32[3, 4])`."""
    if node.op != "call_function":
        return f'"{node.name}"'
    if not isinstance(node.target, OpOverload):
        return op_name(node)
    given = [show(value) for value in values_of(node.args)]
    given += [f"{name}={show(value)}" for name, value in values_of(node.kwargs).items()]
    return f"{op_name(node)}({', '.join(given)})"


def where(node: Node) -> str:
    """The lines that end an error message: the node's original op, module and source line."""
    module, source = module_of(node), source_of(node)
    origin = node.meta.get("origin", node.target)
    return "".join(
        [
            f"\n  as part of {origin}" if origin is not node.target else "",
            f"\n  in the module {module}" if module else "",
            f"\n  at {source}" if source else "",
        ]
    )


def refusal(node: Node, problem: str, remedy: str) -> ExportError:
    return ExportError(f"{describe(node)}: {problem}. {remedy}.{where(node)}")

"""Reads and adds a GraphModule's tensors, which are attributes behind `get_attr` nodes."""

import operator
from typing import Any

from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from depute.compiler.capture.aliasing import written_memory
from depute.graph.nodes import fake_mode_of, fake_tensor, is_random


def attribute(model: GraphModule, node: Node) -> Any:
    return operator.attrgetter(node.target)(model)


def add_buffer(model: GraphModule, tensor: Tensor) -> Node:
    """Register a tensor as a buffer, and add a node that reads it at the insertion point."""
    index = len([*model.named_buffers(recurse=False, remove_duplicate=False)])
    while hasattr(model, name := f"_quantization{index}"):
        index += 1
    model.register_buffer(name, tensor)
    node = model.graph.get_attr(name)
    node.meta["val"] = fake_tensor(fake_mode_of(model.graph), tensor.shape, tensor.dtype)
    return node


def constant_nodes(model: GraphModule) -> set[Node]:
    written, found = written_memory(model.graph), set[Node]()
    for node in model.graph.nodes:
        is_known = node.op != "placeholder" and found.issuperset(node.all_input_nodes)
        if is_known and node not in written and not is_random(node):
            found.add(node)
    return found


def evaluate(model: GraphModule, node: Node) -> Any:
    """The value of a node that depends only on attributes."""
    if node.op == "get_attr":
        return attribute(model, node)
    args, kwargs = map_arg((node.args, node.kwargs), lambda used: evaluate(model, used))
    return node.target(*args, **kwargs)

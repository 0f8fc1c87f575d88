"""The compiler's form of a method, and its conversions to and from PyTorch's graph classes."""

import copy
import dataclasses
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export import graph_signature as signature
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, OutputSpec
from torch.fx import Graph, GraphModule, Node

from depute._torch import attribute_of, pytree
from depute.graph.nodes import (
    add_constant,
    constant_of,
    placeholders,
    replace,
    state_of,
    user_inputs,
    user_outputs,
    writes,
)
from depute.graph.sizes import expression, expressions


@dataclass
class Method:
    graph: Graph
    # The pytree specs of the model's (args, kwargs) and of its results, and each argument's name.
    in_spec: Any
    out_spec: Any
    names: list[str]
    ranges: dict[Any, Any] = field(default_factory=dict)
    # Guards of a program that was loaded from a file, which has them only as Python source.
    guard_sources: list[str] = field(default_factory=list)
    # The flattened example inputs, if the program has any.
    example: list[Any] | None = None
    # Maps the index of each input whose strides affect the result to the order of its dims in
    # memory.
    dim_orders: dict[int, list[int]] = field(default_factory=dict)

    def copy(self) -> "Method":
        return dataclasses.replace(self, graph=copy_graph(self.graph))

    def input_names(self) -> dict[Node, str]:
        """Each input's parameter name, or its node's name if it is inside a list or a dict."""
        specs = [spec for side in self.in_spec.children() for spec in side.children()]
        names = [
            name if spec.is_leaf() else None
            for name, spec in zip(self.names, specs, strict=True)
            for _ in range(spec.num_leaves)
        ]
        return {n: name or n.name for n, name in zip(user_inputs(self.graph), names, strict=True)}

    def exported_program(self) -> ExportedProgram:
        return as_exported_program(copy_graph(self.graph), self)


def copy_graph(source: Graph) -> Graph:
    """A copy that shares only tensors and compiled partitions with its source."""
    graph = Graph()
    copies: dict[Node, Node] = {}
    for node in source.nodes:
        copies[node] = new = graph.node_copy(node, copies.__getitem__)
        if node.op == "placeholder":
            new.target = new.name
        if "body" in node.meta:
            new.meta["body"] = copy_graph(node.meta["body"])
    return graph


class OwnProgram(ExportedProgram):
    """An ExportedProgram that depute built, which is known to be functional already."""

    def validate(self) -> None:
        """Skip PyTorch's verifier, which is slower than our whole export and rejects delegates."""


def _attributes(graph: Graph) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for node in graph.find_nodes(op="get_attr"):
        body = node.meta.get("body")
        found[node.target] = GraphModule(_attributes(body), body) if body else constant_of(node)
    return found


def _argument(value: Any) -> Any:
    if not isinstance(value, Node):
        return signature.ConstantArgument("", value)
    kinds = {
        torch.Tensor: signature.TensorArgument,
        torch.SymInt: signature.SymIntArgument,
        torch.SymFloat: signature.SymFloatArgument,
        torch.SymBool: signature.SymBoolArgument,
    }
    for kind, argument in kinds.items():
        if isinstance(value.meta["val"], kind):
            return argument(value.name)
    return signature.ConstantArgument(value.name, value.meta["val"])


def as_exported_program(graph: Graph, method: Method | None = None) -> ExportedProgram:
    """Wrap a graph as an ExportedProgram without copying it."""
    inputs, state_dict, constants = [], {}, {}
    for node in placeholders(graph):
        kind, target = node.meta.get("declared", (InputKind.CONSTANT_TENSOR, node.name))
        if state := state_of(node):
            kind, target = InputKind.BUFFER, state.name
            state_dict[target] = state.initial.clone() if method else state.initial
        elif (constant := constant_of(node)) is None:
            kind, target = InputKind.USER_INPUT, None
        elif kind == InputKind.CONSTANT_TENSOR:
            constants[target] = constant
        elif kind == InputKind.PARAMETER:
            state_dict[target] = torch.nn.Parameter(constant, requires_grad=False)
        else:
            state_dict[target] = constant
        inputs.append(InputSpec(kind, _argument(node), target, kind == InputKind.BUFFER or None))
    outputs = [
        OutputSpec(OutputKind.BUFFER_MUTATION, _argument(value), state.name)
        if (state := state_of(written))
        else OutputSpec(OutputKind.USER_INPUT_MUTATION, _argument(value), written.name)
        for written, value in writes(graph).items()
    ]
    outputs += [OutputSpec(OutputKind.USER_OUTPUT, _argument(v), None) for v in user_outputs(graph)]
    call = ModuleCallSignature(
        [],
        [],
        method.in_spec if method else pytree.tree_structure((tuple(user_inputs(graph)), {})),
        method.out_spec if method else pytree.tree_structure(tuple(user_outputs(graph))),
        method.names if method else None,
    )
    return OwnProgram(
        _attributes(graph),
        graph,
        signature.ExportGraphSignature(inputs, outputs),
        state_dict,
        copy.copy(method.ranges) if method else {},
        [ModuleCallEntry("", call)],
        constants=constants,
    )


def import_graph(module: GraphModule, is_body: bool = False) -> Graph:
    """Copy a module's graph, storing the tensors and subgraphs that it reads in `node.meta`."""
    graph = Graph()
    copies: dict[Node, Node] = {}
    for node in module.graph.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    output = graph.output_node()
    output.args = (tuple(pytree.tree_leaves(output.args[0])),)
    output.meta["is_body"] = is_body
    for node in placeholders(graph):
        node.target, node.args = node.name, ()
    for node in graph.find_nodes(op="get_attr"):
        value = attribute_of(module, node.target)
        if isinstance(value, torch.Tensor):
            replace(node, add_constant(graph, value.detach(), node.name))
        elif isinstance(value, GraphModule):
            node.target = node.name
            node.meta.update(body=import_graph(value, is_body=True), val=None)
    return graph


def form(value: Any) -> Any:
    """A hashable key of a value: a tensor's dtype and shape, or a number's expression."""
    if isinstance(value, torch.Tensor):
        return value.dtype, expressions(value)
    if isinstance(value, (list, tuple)):
        return tuple(map(form, value))
    # Use repr, because 1, 1.0 and True compare equal, and so do 0.0 and -0.0.
    return repr(expression(value))

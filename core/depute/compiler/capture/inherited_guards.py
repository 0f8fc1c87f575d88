"""Copies a program's guards to a new capture of its graph, as after quantization rewrites it."""

import itertools
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from depute._torch import map_dynamic_shapes
from depute.compiler.capture.input_rules import InputRules
from depute.compiler.capture.programs import method_of
from depute.format import schema
from depute.format.metadata import Opcode
from depute.graph.guards import Cause, Guards, guards_of
from depute.graph.nodes import fake_mode_of
from depute.graph.sizes import expression


def rules_of(program: ExportedProgram) -> InputRules:
    """Return a program's input guards.

    Call this before the new capture starts. During tracing, PyTorch would read the wrong ShapeEnv.
    """
    signature = torch.fx.Graph()
    nodes = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            signature.placeholder(node.name).meta["val"] = node.meta.get("val")
    return InputRules(method_of(signature, program))


def inherit_guards(guards: Guards, inputs: list[Any], rules: InputRules) -> None:
    """Record an earlier capture's guards on the sizes of a new capture's flattened fake inputs."""
    sizes = {}
    for read, (opcode, operand) in rules.reads.items():
        index, dim = divmod(operand, schema.MAX_RANK)
        size = inputs[index].shape[dim] if opcode == Opcode.SIZE else inputs[operand]
        sizes[read] = sympy.sympify(expression(size))
    causes = {guard.xreplace(rules.symbols): cause for guard, cause in rules.causes().items()}
    for guard, cause in (dict.fromkeys(rules.relations()) | causes).items():
        guards.record(guard.xreplace(sizes), cause or Cause("", is_known=False))


def inherited_shapes(program: ExportedProgram, args: Any, kwargs: Any, given: Any) -> Any:
    """The `dynamic_shapes` that the program was captured with, or `given` if they are unknown.

    The result is positional, because a graph module's signature differs from the model's: `*inputs`
    has become one parameter for each input.
    """
    shape_env = fake_mode_of(program.graph).shape_env
    declared = guards_of(shape_env).declared if shape_env else {}
    if not declared:
        return given
    indices = itertools.count()

    def spec(_: Any, leaf: Any) -> Any:
        index = next(indices)
        dims = {dim: entry.dim for (place, dim), entry in declared.items() if place == index}
        return dims if isinstance(leaf, torch.Tensor) else dims.get(None)

    return map_dynamic_shapes(spec, (*args, *(kwargs or {}).values()))

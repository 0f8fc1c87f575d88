"""Reads the inputs of an ExportedProgram's graph: its weights, and the user's inputs."""

from collections.abc import Iterable
from typing import Any

from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from depute._torch import pytree
from depute.graph.nodes import placeholders


def weights_of(program: ExportedProgram) -> dict[str, Any]:
    return {**program.constants, **program.state_dict}


def graph_inputs(program: ExportedProgram, user_inputs: Iterable[Any]) -> list[Any]:
    """The arguments of the program's graph module: the flattened `user_inputs` and the weights."""
    weights, given = weights_of(program), iter(user_inputs)
    return [
        next(given) if spec.kind == InputKind.USER_INPUT else weights[spec.target or ""]
        for spec in program.graph_signature.input_specs
    ]


def fake_inputs(program: ExportedProgram) -> list[Any]:
    """The traced value of each user input, which has its symbolic sizes."""
    specs = zip(placeholders(program.graph), program.graph_signature.input_specs, strict=True)
    return [node.meta.get("val") for node, spec in specs if spec.kind == InputKind.USER_INPUT]


def example_inputs(program: ExportedProgram) -> tuple[list[Any], Any]:
    """The flattened example in the order of the graph's inputs, and the spec of (args, kwargs)."""
    args, kwargs = program.example_inputs
    kwargs = {key: kwargs.get(key) for key in program.call_spec.in_spec.child(1).context}
    return pytree.tree_flatten((tuple(args), kwargs))

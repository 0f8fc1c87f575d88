"""Finds the buffers that a model's methods write, and which of those they share."""

from collections.abc import Container, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from depute._torch import (
    storage_id,
)
from depute.compiler.capture.assignments import (
    is_assignment,
    without_assignments,
)
from depute.compiler.capture.program_inputs import weights_of
from depute.errors import ExportError
from depute.graph.nodes import (
    State,
    placeholders,
)

# Under this key, a graph module's `meta` holds the buffers that quantization turned into constants,
# by name.
FROZEN_BUFFERS = "frozen_buffers"
STATE_WRITES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def identity(tensor: torch.Tensor) -> tuple[Any, ...]:
    """A key that is equal for identical views of one storage, as when methods share a buffer."""
    place = storage_id(tensor)
    return place, tensor.storage_offset(), tuple(tensor.shape), tensor.stride(), tensor.dtype


def refuse_overlap(weights: dict[str, Any]) -> None:
    first: dict[Any, str] = {}
    for name, weight in weights.items():
        if type(weight) is torch.Tensor and weight.layout == torch.strided and weight.numel():
            other = first.setdefault(identity(weight)[0], name)
            if identity(weights[other]) != identity(weight):
                raise overlap_error(name, other)


def overlap_error(name: Any, other: str) -> ExportError:
    return ExportError(
        f'"{name}" shares memory with the buffer "{other}", and the model writes to it. Register '
        "one buffer, and take the view in `forward`"
    )


def without_unread_state(programs: Mapping[str, ExportedProgram]) -> dict[str, ExportedProgram]:
    """Remove the assignments to buffers that no method reads, so that they do not become state."""
    keys: dict[Node, Any] = {}
    for program in programs.values():
        weights, specs = weights_of(program), program.graph_signature.input_specs
        for node, spec in zip(placeholders(program.graph), specs, strict=True):
            if spec.kind == InputKind.BUFFER:
                weight = weights[spec.target or ""]
                keys[node] = (
                    storage_id(weight)
                    if type(weight) is torch.Tensor and weight.layout == torch.strided
                    else node
                )
    read = {
        key
        for node, key in keys.items()
        if not all(is_assignment(user) and user.args[0] is node for user in node.users)
    }
    return {
        name: without_assignments(
            program, {x.name for x in placeholders(program.graph) if keys.get(x) not in read}
        )
        for name, program in programs.items()
    }


def find_state(programs: Mapping[str, ExportedProgram]) -> dict[tuple[Any, ...], State]:
    """The buffers that any method writes."""
    states: dict[tuple[Any, ...], State] = {}
    for method, program in programs.items():
        weights = weights_of(program)
        for spec in program.graph_signature.output_specs:
            if spec.kind in STATE_WRITES and identity(weights[spec.target or ""]) not in states:
                tensor, name = weights[spec.target or ""], str(spec.target)
                while any(state.name == name for state in states.values()):
                    name = f"{method}.{name}"
                key = identity(tensor)
                states[key] = State(name, tensor.detach().clone(), key, renamed=name != spec.target)
    return states


def check_frozen_buffers(programs: Mapping[str, ExportedProgram], written: Container[Any]) -> None:
    """Refuse a quantized method that would miss another method's writes to a buffer."""
    for method, program in programs.items():
        for name, buffer in program.graph_module.meta.get(FROZEN_BUFFERS, {}).items():
            if identity(buffer) in written:
                raise ExportError(
                    f'{method} was quantized with the buffer "{name}" as a constant, but another '
                    "method writes that buffer. Use a scheme that needs no calibration, such as "
                    "int8-dynamic, or leave the ops that read it unquantized"
                )

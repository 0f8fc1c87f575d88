"""Selects the parameters to train, and wraps the model and its loss as one traceable module."""

import copy
import difflib
import fnmatch
import inspect
import re
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.func import functional_call

from depute.compiler.capture.snapshot import preserved
from depute.compiler.capture.torch_export import trace
from depute.compiler.diagnostics import show
from depute.errors import ExportError

Loss = Callable[[Any, Any], Tensor]


def choose(model: nn.Module, patterns: str | Iterable[str] | None) -> dict[str, nn.Parameter]:
    """Return the matching parameters in model order. A tied one is listed under its first name."""
    aliases = dict(model.named_parameters(remove_duplicate=False))
    wanted = {id(p) for p in aliases.values() if patterns is None and p.requires_grad}
    for pattern in [patterns] if isinstance(patterns, str) else patterns or ():
        if not isinstance(pattern, str):
            raise ExportError(
                f'trainable holds a {type(pattern).__name__}, not a name such as "fc"'
            )
        matches = fnmatch.filter(aliases, pattern) + fnmatch.filter(aliases, f"{pattern}.*")
        if not matches:
            closest = difflib.get_close_matches(pattern, aliases, 5, cutoff=0)
            raise ExportError(
                f'"{pattern}" matches no parameter. Give the name of a parameter or a module, or '
                f'a pattern such as "*.bias". The closest are: {", ".join(closest) or "none"}'
            )
        wanted |= {id(aliases[name]) for name in matches}
    chosen = {name: p for name, p in model.named_parameters() if id(p) in wanted}
    if not chosen:
        raise ExportError("no parameter is trainable. Name some in `trainable`")
    for name, parameter in chosen.items():
        if parameter.dtype != torch.float32 or type(parameter) is not nn.Parameter:
            raise ExportError(
                f'"{name}" is {show(parameter)}, but only plain float32 parameters can be trained. '
                "Convert it, or leave it out of `trainable`"
            )
    return chosen


def copy_sharing_weights(model: nn.Module, trained: Container[str] | None = None) -> nn.Module:
    """Copy the model, but share its parameters and buffers with the copy.

    With `trained`, only those parameters get gradients, and they and the buffers are not shared.
    """
    memo: dict[int, Any] = {id(p): p for p in model.parameters()}
    if trained is not None:
        for name, p in model.named_parameters():
            values = p.detach().clone() if name in trained else p.detach()
            memo[id(p)] = nn.Parameter(values, name in trained)
    else:
        memo |= {id(buffer): buffer for buffer in model.buffers()}
    try:
        return copy.deepcopy(model, memo)
    except Exception as error:
        raise ExportError(
            f"training needs a copy of the model, but copy.deepcopy fails: {error}"
        ) from error


def input_names(model: nn.Module, count: int) -> list[str]:
    given = inspect.signature(model.forward).parameters.values()
    own = [p.name for p in given if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [own[i] if i < len(own) else f"input_{i}" for i in range(count)]


def wrapped(model: nn.Module, names: list[str], call: Callable[..., Any] | None) -> nn.Module:
    """Wrap `model` in a module whose inputs are named `names`.

    The wrapper runs `call(model, *inputs)`, or `model(*inputs)` if `call` is None.
    """

    class Objective(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: Any) -> Any:
            return call(self.model, *inputs) if call else self.model(*inputs)

    # The file takes its inputs' names from the signature.
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(name, kind) for name in ("self", *names)])
    Objective.forward.__signature__ = signature  # type: ignore[attr-defined]
    return Objective()


def traced(wrapper: nn.Module, args: Any, dynamic_shapes: Any) -> ExportedProgram:
    """Export the wrapper, and drop this file's frames so that errors point at the user's code."""
    with preserved([wrapper]):
        program = trace(wrapper, args, {}, dynamic_shapes)
    own = re.compile(rf' *File "{re.escape(__file__)}".*\n.*\n?')
    for node in program.graph.nodes:
        if node.meta.get("stack_trace"):
            node.meta["stack_trace"] = own.sub("", node.meta["stack_trace"])
    return program


@torch.enable_grad()
def loss_and_gradients(
    loss: Loss | None, trained: Container[str], model: nn.Module, *inputs: Any
) -> list[Tensor]:
    """Run one eager training pass, without setting `grad` on the model's own parameters."""
    leaves = {
        name: p.detach().requires_grad_(name in trained) for name, p in model.named_parameters()
    }

    def step(model: nn.Module) -> Tensor:
        value = loss_of(loss, model, *inputs)
        value.backward()
        return value.detach()

    value = functional_call(wrapped(model, [], step), {f"model.{n}": x for n, x in leaves.items()})
    return [value, *(x.grad for x in leaves.values() if x.grad is not None)]


def loss_of(loss: Loss | None, model: nn.Module, *inputs: Any) -> Any:
    if loss:
        return loss(model(*inputs[:-1]), inputs[-1])
    result = model(*inputs)
    if isinstance(result, Mapping):
        return result.get("loss")
    return result[0] if isinstance(result, (tuple, list)) else result

"""PyTorch's answer, from copies of whatever a run would change."""

import contextlib
import copy
from collections.abc import Callable, Container, Mapping
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.overrides import TorchFunctionMode

from depute.compiler.capture import identity, weights_of


class _ZeroEmpty(TorchFunctionMode):
    """Our programs fill `empty` tensors with zeros, so the reference does too."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        return result.zero_() if _makes_empty(func) else result


def _makes_empty(function: Any) -> bool:
    return getattr(function, "__name__", "").startswith(("empty", "new_empty"))


class Reference:
    """Runs the methods in turn, as one loaded module does, and leaves the user's models alone."""

    def __init__(self, models: Mapping[str, Any], programs: Mapping[str, ExportedProgram]) -> None:
        self._models, self._programs = models, programs
        self._runners: dict[str, Callable[..., Any]] = {}

    def start(self, states: Container[Any]) -> None:
        """`states` holds the identity of each buffer that a run writes."""
        copies: dict[Any, torch.Tensor] = {}

        def stand_in(tensor: Any) -> Any:
            plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
            if not plain or identity(tensor) not in states:
                return tensor
            return copies.setdefault(identity(tensor), copy.deepcopy(tensor))

        weights = [w for program in self._programs.values() for w in weights_of(program).values()]
        memo = {id(weight): stand_in(weight) for weight in weights}
        for name, model in self._models.items():
            self._runners[name] = _program_runner(self._programs[name], stand_in)
            if isinstance(model, torch.nn.Module):
                # Some models cannot be copied. Their captured graph is the next best.
                with contextlib.suppress(Exception):
                    self._runners[name] = copy.deepcopy(model, memo)

    def run(self, name: str, inputs: list[Any]) -> list[Any]:
        """Takes and gives flat lists. It may write to the inputs."""
        program = self._programs[name]
        args, kwargs = pytree.tree_unflatten(inputs, program.call_spec.in_spec)
        has_empty = any(_makes_empty(node.target) for node in program.graph.nodes)
        filling = _ZeroEmpty() if has_empty else contextlib.nullcontext()
        with torch.no_grad(), torch.random.fork_rng(devices=[]), filling:
            results = pytree.tree_leaves(self._runners[name](*args, **kwargs))
        return [x.detach().clone() if isinstance(x, torch.Tensor) else x for x in results]


def _program_runner(program: ExportedProgram, stand_in: Callable[[Any], Any]) -> Callable[..., Any]:
    signature = program.graph_signature
    weights = {name: stand_in(weight) for name, weight in weights_of(program).items()}

    def run(*args: Any, **kwargs: Any) -> list[Any]:
        given = iter(pytree.tree_leaves((args, kwargs)))
        inputs = {
            spec.target or spec.arg.name or str(index): (
                next(given) if spec.kind == InputKind.USER_INPUT else weights[spec.target or ""]
            )
            for index, spec in enumerate(signature.input_specs)
        }
        values = program.graph_module(*inputs.values())
        values = [v.clone() if isinstance(v, torch.Tensor) else v for v in values]
        results = []
        for spec, value in zip(signature.output_specs, values, strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                results.append(value)
            else:
                inputs[spec.target or ""].copy_(value)
        return results

    return run

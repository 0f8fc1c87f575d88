"""Records the intermediate values of a run, both in PyTorch and on the runtime."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from depute._torch import pytree
from depute.compiler.capture.snapshot import preserved
from depute.compiler.ir.delegate import all_nodes
from depute.compiler.ir.interpreter import Interpreter, copies, mutated_inputs
from depute.compiler.ir.method import Method
from depute.errors import InputError
from depute.graph.nodes import State, state_of, user_outputs
from depute.runtime.module import Module
from depute.verify.reference import as_captured

_MOST_ORDERS = 24


@dataclass
class Outcome:
    """What a call returns, and the values that it leaves in its inputs and mutable buffers."""

    outputs: list[Any]
    inputs: list[Any]
    buffers: dict[State, Any]


def _buffers(model: Any, method: Method) -> dict[State, torch.Tensor]:
    """The model's tensor for each of the method's mutable buffers."""
    own = dict(model.named_buffers())
    states = filter(None, map(state_of, all_nodes(method.graph)))
    names = {x: x.name.partition(".")[2] if x.renamed else x.name for x in states}
    return {state: own[name] for state, name in names.items() if name in own}


@contextlib.contextmanager
def in_initial_state(model: Any, method: Method) -> Iterator[None]:
    """Give the model's buffers the values that the file starts with, and later restore them."""
    with preserved([model], [(buffer, buffer.detach().clone()) for buffer in model.buffers()]):
        for state, buffer in _buffers(model, method).items():
            if buffer.shape == state.initial.shape:
                with torch.inference_mode(buffer.is_inference()), torch.no_grad():
                    buffer.copy_(state.initial)
        yield


def outcome_of_model(model: Any, method: Method, inputs: list[Any]) -> Outcome:
    """Call the user's model, starting from the file's initial state."""
    model = model.module() if isinstance(model, ExportedProgram) else model
    args, kwargs = pytree.tree_unflatten(inputs := copies(inputs), method.in_spec)
    with in_initial_state(model, method), as_captured(method.graph):
        try:
            outputs = copies(pytree.tree_leaves(model(*args, **kwargs)))
        except Exception as error:
            raise InputError(
                f"the model fails on these inputs with {type(error).__name__}: {error}. Give the "
                "model that the program was exported from, and inputs that it takes"
            ) from error
        return Outcome(outputs, inputs, {k: x.clone() for k, x in _buffers(model, method).items()})


def values_in_pytorch(
    way: type[Interpreter], graph: Graph, inputs: Sequence[Any]
) -> tuple[dict[Node, Any], Outcome]:
    """Run the graph with the interpreter `way`. Return each node's value, and the outcome.

    The values are in execution order. A node that runs several times keeps its first value.
    """
    values: dict[Node, Any] = {}

    class Recorder(way):  # type: ignore[valid-type, misc]
        def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
            flat = map(pytree.tree_leaves, ((node.args, node.kwargs), (args, kwargs)))
            for used, value in zip(*flat, strict=False):
                if isinstance(used, Node) and used.op != "call_function":
                    values.setdefault(used, value)
            result = super().operator(node, args, kwargs)
            values.setdefault(node, result)
            return result

    recorder, count = Recorder(), len(user_outputs(graph))
    with torch.random.fork_rng(devices=[]):
        results = recorder.run(graph, copies(inputs))
    written = dict(zip(mutated_inputs(graph), results[count:], strict=True))
    left = [written.get(index, given) for index, given in enumerate(inputs)]
    return values, Outcome(results[:count], left, recorder.state)


@dataclass
class Shown:
    """The values that an instruction produced the first time that it ran."""

    results: list[Any] = field(default_factory=list)
    # The intermediate values that the instruction's backend logged, each with its debug handle.
    inner: list[tuple[int, Any]] = field(default_factory=list)


def values_on_runtime(
    module: Module, method: str, inputs: Sequence[Any]
) -> tuple[dict[int, Shown], list[Any]]:
    """Return each instruction's values, keyed by its index in execution order, and the outputs."""
    native, logged = module._native, list[tuple[int, int, Any]]()
    native.watch(logged)
    native.record(True)
    try:
        outputs = module.run(*copies(inputs), method=method)
    finally:
        events = native.record(False)
        native.watch(None)
    found: dict[int, Shown] = {}
    inner: list[tuple[int, Any]] = []
    # Each logged item is (position, handle, array). An instruction's results have a negative
    # handle, and their `position` is the index of that instruction's event in `events`.
    for (position, is_result), group in itertools.groupby(logged, lambda x: (x[0], x[1] < 0)):
        if is_result:
            found.setdefault(events[position][1], Shown([array for *_, array in group], inner))
            inner = []
        else:
            inner += [(handle, array) for _, handle, array in group]
    return found, outputs


def arrangements(array: Any, like: Any) -> Iterator[torch.Tensor]:
    """The ways to view a logged array with the shape of `like`, as a backend may permute dims."""
    got = torch.from_numpy(array).squeeze()
    if not isinstance(like, torch.Tensor) or got.numel() != like.numel():
        return
    if got.is_floating_point() and like.is_floating_point():
        got = got.to(like.dtype)
    if got.dtype != like.dtype:
        return
    yield got.reshape(like.shape)
    sizes = like.squeeze().shape
    if sorted(sizes) == sorted(got.shape):
        choices = [[dim for dim, own in enumerate(got.shape) if own == size] for size in sizes]
        orders = (order for order in itertools.product(*choices) if len(set(order)) == len(order))
        for order in itertools.islice(orders, _MOST_ORDERS):
            if list(order) != sorted(order):
                yield got.permute(order).reshape(like.shape)

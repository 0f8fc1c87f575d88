"""`depute.training.export`: builds a program with methods for inference and for gradients."""

import functools
import hashlib
import logging
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from depute._experimental import experimental
from depute._torch import NormBase, pytree
from depute.compiler.capture.bounds import check_bounds
from depute.compiler.capture.buffers import identity
from depute.compiler.capture.model import example_of
from depute.compiler.emit.file import as_bytes
from depute.compiler.ir.delegate import all_nodes, delegate_nodes
from depute.compiler.ir.method import Method
from depute.compiler.ir.range_check import require
from depute.compiler.locking import exclusive
from depute.compiler.passes.constant_folding import fold_constants
from depute.compiler.passes.normalize import import_programs
from depute.compiler.staged import EdgeProgramManager, _constant_method
from depute.errors import ExportError
from depute.graph.nodes import (
    State,
    call,
    constant_of,
    fake_mode_of,
    is_random,
    module_of,
    placeholders,
    state_of,
)
from depute.graph.sizes import expressions
from depute.program import Program
from depute.report import all_unchecked
from depute.training.backward import differentiate
from depute.training.custom_backward import recording_functions
from depute.training.gradient_check import check_gradients
from depute.training.objective import (
    Loss,
    choose,
    copy_sharing_weights,
    input_names,
    loss_and_gradients,
    loss_of,
    traced,
    wrapped,
)
from depute.training.ptd import head_for
from depute.training.refusals import refuse_untrainable
from depute.verify.check import Verification, initial_state
from depute.verify.lowering import backends_of, why_unchecked
from depute.verify.reference import Reference
from depute.verify.trials import Trial

aten = torch.ops.aten
_log = logging.getLogger("depute")


@experimental
@exclusive
def export(
    model: nn.Module,
    args: Any,
    *,
    loss: Loss | None = None,
    trainable: str | Iterable[str] | None = None,
    partitioners: Any = None,
    dynamic_shapes: Any = None,
    check: bool = True,
) -> Program:
    """Export `model` for a `Trainer`. The Program also has an eval-mode `forward` on its weights.

    `args` are example inputs. With `loss`, the last is the target, and training minimizes
    `loss(model(*args[:-1]), args[-1])`. Without it, the model must return its loss. `trainable` has
    names of parameters or modules, or patterns such as "*.bias"; the default is every parameter
    that requires a gradient. `partitioners` lists backends by preference, `dynamic_shapes` is
    torch.export's, and `check` compares the results with eager PyTorch's. Raises ExportError.
    """
    if not isinstance(model, nn.Module):
        raise ExportError(f"got a {type(model).__name__} to train, but an nn.Module was expected")
    args, _ = example_of(model, args, None) or ((), {})
    if loss and len(args) < 2:
        raise ExportError("with `loss`, args is the model's inputs and then the target: (x, y)")
    chosen, count = choose(model, trainable), len(args) - bool(loss)
    names = input_names(model, count)
    names += ["target" + "_" * ("target" in names)] * bool(loss)
    shapes = _by_position(dynamic_shapes, names)
    objective = functools.partial(loss_of, loss)
    sharing = copy_sharing_weights(model)
    refuse_untrainable(model, chosen, args[:count])
    evaluating = wrapped(sharing.eval(), names[:count], None)

    _log.info("capturing the graph")
    forward = traced(evaluating, args[:count], shapes and shapes[:count])

    def lowered(training: nn.Module) -> tuple[Program, dict[str, Method], ExportedProgram]:
        with recording_functions():
            captured = traced(wrapped(training, names, objective), args, shapes)
            joint, used = differentiate(captured, chosen)
        methods = import_programs({"gradients": joint, "forward": forward})
        edge = _with_weights(methods, model, {name: chosen[name] for name in used})
        _log.info("partitioning and compiling")
        edge = edge.to_backend(partitioners)
        program = edge.to_executorch()
        if unused := [name for name in chosen if name not in used]:
            program.report.notes.append(f"The loss has no gradient for {', '.join(unused)}")
        return program, edge._methods, captured

    program, methods, captured = lowered(model)
    if not check:
        program.report.unchecked = all_unchecked("was turned off by check=False")
        return program
    _log.info("comparing with PyTorch")
    examples: dict[str, Any] = {"forward": (args[:count], {})}
    Verification(program, methods, {"forward": evaluating}, {"forward": forward}, examples).run()
    # This raises if a Python attribute changes the loss or a gradient from one step to the next.
    name, example = "gradients", pytree.tree_leaves(args)
    models = {name: wrapped(model, names, functools.partial(loss_and_gradients, loss, chosen))}
    Reference(models, {name: captured}, initial_state(methods)).answers([Trial(name, example)], [])
    if any(why_unchecked(info) for m in methods.values() for info in backends_of(m).values()):
        return program
    checked, twin = program, model
    # depute's random numbers are not PyTorch's, so the check needs a copy that draws none. The
    # fewer of its modules are in eval mode, the more of the training code it still runs.
    others = {name for name, module in model.named_modules() if not isinstance(module, NormBase)}
    for in_eval_mode in (others & _random_modules(methods), others):
        if _random_modules(methods):
            twin = copy_sharing_weights(model)
            for path in in_eval_mode:
                twin.get_submodule(path).training = False
            checked, methods, _ = lowered(twin)
    if _random_modules(methods):
        program.report.unchecked["the method gradients"] = "draws random numbers even in eval mode"
        return program
    method = methods["gradients"]
    tolerance = max((n.target.plugin.tolerance for n in delegate_nodes(method.graph)), default=0)
    check_gradients(checked, method, twin, chosen, objective, example, tolerance)
    return program


def _by_position(shapes: Any, names: list[str]) -> tuple[Any, ...] | None:
    if not isinstance(shapes, Mapping):
        return None if shapes is None else tuple(shapes)
    if unknown := [name for name in shapes if name not in names]:
        raise ExportError(f'dynamic_shapes names "{unknown[0]}", but the inputs are {names}')
    return tuple(map(shapes.get, names))


def _random_modules(methods: Mapping[str, Method]) -> set[str]:
    """The names of the model's modules that draw random numbers in training."""
    random = filter(is_random, all_nodes(methods["gradients"].graph))
    # Drop the first part of each name, which is the wrapper's attribute for the model.
    return {module_of(node).partition(".")[2] for node in random}


def _with_weights(
    methods: dict[str, Method], model: nn.Module, trained: Mapping[str, nn.Parameter]
) -> EdgeProgramManager:
    """Make the trained parameters mutable state, and add the methods "weights" and "ptd_head"."""
    states = {
        identity(p): State(name, p.detach().clone(), identity(p)) for name, p in trained.items()
    }
    _refuse_batches_of_one(methods["gradients"].graph)
    for method in methods.values():
        first: dict[State, Node] = {}
        for node in placeholders(method.graph):
            constant = constant_of(node)
            if state := state_of(node):
                node.meta["state"] = states.setdefault(state.identity, state)
            elif constant is not None and (state := states.get(identity(constant))):
                node.meta = {"val": node.meta["val"], "state": state}
                if first.setdefault(state, node) is not node:
                    node.replace_all_uses_with(first[state])
        check_bounds(method)
        fold_constants(method.graph)
    tensors = dict((*model.named_parameters(), *model.named_buffers()))
    names = {identity(tensor): name for name, tensor in tensors.items()}
    saved = {names.get(key, state.name): state for key, state in states.items()}
    # Trained weights only fit the frozen weights that they were trained with, so hash those.
    digest = hashlib.sha256()
    for name, tensor in tensors.items():
        digest.update(f"{name} {name in trained} ".encode())
        digest.update(b"" if name in saved else as_bytes(tensor))
    head = head_for({name: state.initial for name, state in saved.items()}, digest.hexdigest())
    # "weights" must be the last method that has mutable buffers. A reset restores the methods in
    # order, and the runtime keeps loaded weights only in this method's initial values.
    methods["weights"] = _method_returning(saved, methods["gradients"])
    return EdgeProgramManager(methods, {"ptd_head": _constant_method(head)}, "depute")


def _method_returning(states: Mapping[str, State], like: Method) -> Method:
    """Build a method that returns the mutable buffers.

    This use also stops a backend from keeping those buffers in its own memory.
    """
    graph, mode = Graph(), fake_mode_of(like.graph)
    nodes = [graph.placeholder(f"weight_{index}") for index in range(len(states))]
    for node, state in zip(nodes, states.values(), strict=True):
        value = mode.from_tensor(state.initial.contiguous(), static_shapes=True)
        node.meta.update(val=value, state=state)
    graph.output(tuple(nodes))
    nesting = pytree.tree_structure(dict.fromkeys(states, 0))
    return Method(graph, pytree.tree_structure(((), {})), nesting, [])


def _refuse_batches_of_one(graph: Graph) -> None:
    """Add a run-time check, like PyTorch's, against a batch that would make the variance NaN."""
    why = "batch norm needs more than one value for each channel to train. Drop a last batch of 1"
    op = aten._native_batch_norm_legit_functional.default
    for node in graph.find_nodes(op="call_function", target=op):
        batch, _, *rest = expressions(node.args[0].meta["val"])
        if not isinstance(batch, int) and all(size == 1 for size in rest):
            require(node, operator.ne, (call(node, aten.sym_size.int, node.args[0], 0), 1), why)

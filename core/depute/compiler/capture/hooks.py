"""The hooks that change how PyTorch traces a model. `depute._torch` patches them in.

The patches are global, so eager code in another thread can reach a hook. A hook that gets real
tensors passes them on to the original function.
"""

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import PackedSequence

from depute import _torch
from depute._torch import OpOverload, can_decompose, pytree
from depute.compiler.capture import interpolation, packed_sequences, shape_rules
from depute.compiler.capture.assignments import AssignmentRecorder
from depute.compiler.capture.declared_shapes import declare, harmless_guards
from depute.compiler.capture.stride_use import SkippedCopies
from depute.graph.guards import Guards, guards_of
from depute.graph.nodes import source_of

aten = torch.ops.aten


class Capturing(contextlib.ExitStack):
    """The hooks for torch.export.export.

    `keep_frames` chooses the frames of each node's stack trace. If any size is dynamic, `traced` is
    called with the guards, the fake inputs and the graph after PyTorch accepts the dynamic shapes.
    """

    def __init__(
        self,
        keep_frames: Callable[[traceback.StackSummary], traceback.StackSummary],
        traced: Callable[[Guards, list[Any], torch.fx.GraphModule], None],
    ) -> None:
        super().__init__()
        self._keep_frames, self._traced = keep_frames, traced
        self._inputs: list[Any] = []
        # Set once the fake inputs exist, if any size is dynamic.
        self.guards: Guards | None = None
        # Whether the model has run, and PyTorch has begun to check the declared shapes.
        self.is_checking = False
        self.skipped_copies = SkippedCopies()
        # Whether the model may depend on strides in a way that its graph does not show, such as
        # by calling `is_contiguous`.
        self.read_strides = False
        # Whether a branch or a loop body called `is_contiguous`.
        self.body_read_strides = False
        # The errors about branches on a tensor's value, which the model or PyTorch may catch.
        self.value_errors: list[Exception] = []

    def __enter__(self) -> "Capturing":
        for patch in (
            _torch.keeping_frames(self._keep_frames),
            _torch.around_fake_inputs(self._make_fake_inputs),
            _torch.around_constraint_check(self._check_constraints),
            _torch.around_function_table(self._stand_in),
            _torch.around_is_contiguous_in_bodies(self._is_contiguous_in_body),
            _torch.around_assignment_hook(lambda _, root, *__: AssignmentRecorder(root)),
            _torch.around_value_errors(self._value_error),
            _torch.around_floor_division(shape_rules.floor_divide),
            _torch.without_causal_detection(),
            *(_torch.around_forward(kind, _recurrent_forward) for kind in _NETWORKS),
            _torch.with_shape_rules(shape_rules.RECURRENT),
        ):
            self.enter_context(patch)
        return self

    def _make_fake_inputs(self, original: Any, model: Any, *args: Any, **options: Any) -> Any:
        """Make the fake inputs, and start filtering their ShapeEnv's guards before tracing."""
        made = original(model, *args, **options)
        mode, fake_args, fake_kwargs, *_, dynamic_shapes = made
        if dynamic_shapes and self.guards is None:
            self.guards = guards_of(mode.shape_env)
            self._inputs = pytree.tree_leaves((fake_args, fake_kwargs))
            declare(self.guards, model, fake_args, fake_kwargs, dynamic_shapes)
            self.enter_context(tracing_ops(self.guards))
        return made

    def _check_constraints(self, original: Any, **arguments: Any) -> None:
        """Run PyTorch's constraint check. If it fails, retry without guards that always hold."""
        if self.guards is None:
            original(**arguments)
            return
        self.is_checking = True
        try:
            original(**arguments)
        except Exception:
            recorded, harmless = self.guards.env.guards, harmless_guards(self.guards)
            if not harmless:
                raise
            recorded[:] = [guard for guard in recorded if guard not in harmless]
            try:
                original(**arguments)
            finally:
                recorded += harmless
        self._traced(self.guards, self._inputs, arguments["gm"])

    def _stand_in(self, original: Any, mode: Any, function: Any, args: Any, kwargs: Any) -> Any:
        """The function that tracing calls in place of `function`, with its arguments."""
        self.read_strides |= function is torch.Tensor.is_contiguous
        if function is F.interpolate:
            self.read_strides |= interpolation.layout_changes_result(*args, **kwargs)
        if function is torch.Tensor.contiguous:
            return self._contiguous, args, kwargs
        if function is torch.as_tensor and args and isinstance(args[0], (list, tuple)):
            # pack_padded_sequence passes lists of sizes. Only `torch.tensor` keeps them symbolic.
            function = torch.tensor
        return original(mode, _STAND_INS.get(function, function), args, kwargs)

    def _value_error(self, original: Any, *args: Any, **kwargs: Any) -> Exception:
        self.value_errors.append(original(*args, **kwargs))
        return self.value_errors[-1]

    def _is_contiguous_in_body(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self.body_read_strides = True
        return original(*args, **kwargs)

    def _contiguous(self, *args: Any, **kwargs: Any) -> Any:
        # `contiguous` reads strides before dispatch, so `tracing_ops` would miss its guards. Pass
        # the call to `guards.run` here, which drops the guards that concern only strides.
        compute = functools.partial(torch.Tensor.contiguous, *args, **kwargs)
        op = aten.contiguous.default
        result = self.guards.run(op, args, kwargs, compute) if self.guards else compute()
        if result is args[0]:
            self.skipped_copies.add(result)
        return result


_NETWORKS = (torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN)


def _refuse_assigning_data(*_: Any) -> None:
    raise RuntimeError(
        "tracing would drop an assignment to `.data`. Assign to the variable, or use `copy_`"
    )


_DATA: Any = torch.Tensor.data
_STAND_INS: dict[Any, Any] = {
    _DATA.__get__: torch.Tensor.detach,
    _DATA.__set__: _refuse_assigning_data,
    _torch.pack_padded_sequence: packed_sequences.pack,
    _torch.pad_packed_sequence: packed_sequences.pad,
    torch.Tensor.size: packed_sequences.size,
    F.interpolate: interpolation.interpolate,
}


def _recurrent_forward(original: Any, network: Any, input: Any, hx: Any = None) -> Any:
    """Replace an RNN's `forward` for a PackedSequence, where PyTorch's needs tensor values."""
    if isinstance(input, PackedSequence) and _torch.is_fake(input.data):
        return packed_sequences.run_network(network, input, hx)
    return original(network, input, hx)


@contextlib.contextmanager
def tracing_ops(guards: Guards) -> Iterator[None]:
    """Run each traced op through `guards.run`, which drops the guards that concern only strides."""

    def proxy_call(
        original: Any, mode: Any, op: Any, pre_dispatch: bool, args: Any, kwargs: Any
    ) -> Any:
        # If the tracer decomposes an op, keep all of its guards, because they decide which ops end
        # up in the graph.
        if op in mode.decomposition_table or (not pre_dispatch and can_decompose(op)):
            return original(mode, op, pre_dispatch, args, kwargs)
        if op is aten.tensor_split.sections and shape_rules.splits_unevenly(*args, **kwargs):
            with mode:
                return shape_rules.tensor_split(*args, **kwargs)
        if op is aten.slice.Tensor and pre_dispatch:
            with mode:
                args, kwargs = shape_rules.clamped_slice(guards, *args, **kwargs), {}
        return guards.run(op, args, kwargs, lambda: original(mode, op, pre_dispatch, args, kwargs))

    def pooled_size(original: Any, *args: Any) -> Any:
        return shape_rules.pooled_size(guards, *args)

    with guards.filtering(), _torch.around_traced_ops(guards.env, proxy_call, pooled_size):
        yield


@contextlib.contextmanager
def functionalizing(guards: Guards | None) -> Iterator[None]:
    """The hooks for ExportedProgram.run_decompositions, which replays the graph twice."""

    def run_node(original: Any, interpreter: Any, node: Any) -> Any:
        if node.target not in _REGIONS:
            return original(interpreter, node)
        # Interpret an autocast or grad-mode subgraph. Its ops then reach these hooks too, and keep
        # their own modules and source lines.
        args, kwargs = interpreter.fetch_args_kwargs_from_env(node)
        return node.target(*map(_interpreted, args), **kwargs)

    with (
        _torch.with_shape_rules(shape_rules.RECURRENT),
        _torch.around_replayed_nodes(run_node),
        _replaying(guards) if guards else contextlib.nullcontext(),
    ):
        yield


@contextlib.contextmanager
def _replaying(guards: Guards) -> Iterator[None]:
    """Filter each replayed node's guards, since ops such as `reshape` never reach the tracer."""

    def run_node(original: Any, interpreter: Any, node: Any) -> Any:
        op = node.target
        with guards.replaying(op, functools.partial(source_of, node)):
            # Keep `narrow`'s guards: the sign of its start changes its values but not its sizes.
            if not isinstance(op, OpOverload) or op.overloadpacket is aten.narrow:
                return original(interpreter, node)
            args, kwargs = interpreter.fetch_args_kwargs_from_env(node)
            return guards.run(op, args, kwargs, lambda: original(interpreter, node))

    with tracing_ops(guards), _torch.around_replayed_nodes(run_node):
        yield


_REGIONS = (_torch.wrap_with_autocast, _torch.wrap_with_set_grad_enabled)


def _interpreted(value: Any) -> Any:
    return torch.fx.Interpreter(value).run if isinstance(value, torch.fx.GraphModule) else value

"""Every patch that export makes to PyTorch's internals, each with its reason.

A patch lasts only while its context manager is open. Those that eager code in another thread could
meet leave real tensors to the original.
"""

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import torch
import torch._decomp
import torch._meta_registrations
import torch.export._trace
import torch.nn.functional as F
import torch.utils._pytree as pytree
from torch._export.non_strict_utils import _NonStrictTorchFunctionHandler
from torch._higher_order_ops.wrap import wrap_with_autocast, wrap_with_set_grad_enabled
from torch._subclasses import fake_impls
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental import proxy_tensor
from torch.fx.proxy import TracerBase
from torch.nn.utils.rnn import PackedSequence

from depute.compiler import packed, resizing, shape_rules
from depute.compiler.declared import declare, harmless_guards
from depute.graph.guards import Guards, guards_of
from depute.graph.nodes import source_of

aten = torch.ops.aten


@contextlib.contextmanager
def _wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Replace an attribute that is a function. The wrapper gets the original first."""
    original = vars(owner)[name]

    # torch.export matches `dynamic_shapes` to the signature of `forward`, so that must be kept.
    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, patched)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextlib.contextmanager
def _replaced_item(table: MutableMapping[Any, Any], key: Any, value: Any) -> Iterator[None]:
    original = table.get(key)
    table[key] = value
    try:
        yield
    finally:
        if original is None:
            del table[key]
        else:
            table[key] = original


class Capturing(contextlib.ExitStack):
    """The patches for torch.export.export.

    `keep_frames` chooses the frames of each node's stack trace. If any size is dynamic, `traced`
    is called with the guards, the fake inputs and the graph, once the declared shapes are checked.
    """

    def __init__(
        self,
        keep_frames: Callable[[traceback.StackSummary], traceback.StackSummary],
        traced: Callable[[Guards, list[Any], torch.fx.Graph], None],
    ) -> None:
        super().__init__()
        self._keep_frames, self._traced = keep_frames, traced
        self._inputs: list[Any] = []
        # Set once the fake inputs exist, if any size is dynamic.
        self.guards: Guards | None = None
        # Whether the model has run, and PyTorch has begun to check the declared shapes.
        self.is_checking = False

    def __enter__(self) -> "Capturing":
        export = torch.export._trace
        for patch in (
            # PyTorch keeps only the frames named `forward`, which loses a helper function's line.
            _wrapped(TracerBase, "_filter_traceback_frames", lambda *a: self._keep_frames(a[-1])),
            _wrapped(export, "make_fake_inputs", self._make_fake_inputs),
            _wrapped(export, "produce_guards_and_solve_constraints", self._check_constraints),
            _wrapped(_NonStrictTorchFunctionHandler, "_override", self._override),
            _wrapped(torch.nn.modules.transformer, "_detect_is_causal_mask", _is_causal),
            *(_wrapped(kind, "forward", _recurrent_forward) for kind in _NETWORKS),
            _whole_sequences(),
        ):
            self.enter_context(patch)
        return self

    def _make_fake_inputs(self, original: Any, model: Any, *args: Any, **options: Any) -> Any:
        """This is the first moment at which the ShapeEnv exists, and the model has yet to run."""
        made = original(model, *args, **options)
        mode, fake_args, fake_kwargs, *_, dynamic_shapes = made
        if dynamic_shapes and self.guards is None:
            self.guards = guards_of(mode.shape_env)
            self._inputs = pytree.tree_leaves((fake_args, fake_kwargs))
            declare(self.guards, model, fake_args, fake_kwargs, dynamic_shapes)
            self.enter_context(tracing_ops(self.guards))
        return made

    def _check_constraints(self, original: Any, **arguments: Any) -> None:
        """PyTorch refuses a named Dim for any guard that it cannot prove, even one that holds."""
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
        self._traced(self.guards, self._inputs, arguments["gm"].graph)

    def _override(self, original: Any, mode: Any, function: Any, args: Any, kwargs: Any) -> Any:
        """PyTorch's table of the functions that tracing replaces, with ours added."""
        if function is torch.Tensor.contiguous and self.guards:
            # It asks about the strides before it reaches the op, which it may then skip.
            compute = functools.partial(function, *args, **kwargs)
            return self.guards.run, (aten.contiguous.default, args, kwargs, compute), {}
        if function is torch.as_tensor and args and isinstance(args[0], (list, tuple)):
            # As `torch.tensor`, this keeps sizes symbolic: pack_padded_sequence calls it on lists.
            function = torch.tensor
        return original(mode, _STAND_INS.get(function, function), args, kwargs)


_NETWORKS = (torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN)
_STAND_INS: dict[Any, Any] = {
    torch._pack_padded_sequence: packed.pack,
    torch._pad_packed_sequence: packed.pad,
    torch.Tensor.size: packed.size,
    F.interpolate: resizing.interpolate,
}


def _is_causal(original: Any, mask: Any, is_causal: bool | None = None, size: Any = None) -> Any:
    """nn.Transformer reads its mask's values to see if it is causal, which tracing cannot do.

    The answer only selects a faster kernel. Without it the mask is applied, whatever it holds.
    """
    if torch.compiler.is_dynamo_compiling() or is_fake(mask) or proxy_tensor.get_proxy_mode():
        return is_causal is True
    return original(mask, is_causal, size)


def _recurrent_forward(original: Any, network: Any, input: Any, hx: Any = None) -> Any:
    """For a PackedSequence, PyTorch reads the batch size from a tensor's values."""
    if isinstance(input, PackedSequence) and is_fake(input.data):
        return packed.run_network(network, input, hx)
    return original(network, input, hx)


@contextlib.contextmanager
def _whole_sequences() -> Iterator[None]:
    """Find a recurrent network's output shapes without stepping through its sequence.

    PyTorch's way takes time for each step, and fixes a dynamic length to that of the example.
    """
    key = torch._C.DispatchKey.CompositeImplicitAutograd

    def shapes_only(original: Any, rule: Any, x: torch.Tensor, *rest: Any) -> Any:
        values_matter = proxy_tensor.get_proxy_mode() is not None or not is_fake(x)
        return (original if values_matter else rule)(x, *rest)

    with contextlib.ExitStack() as stack:
        for op, rule in shape_rules.RECURRENT.items():
            shapes = functools.partial(shapes_only, op.py_kernels[key], rule)
            stack.callback(op._dispatch_cache.clear)
            stack.enter_context(_replaced_item(op.py_kernels, key, shapes))
            stack.enter_context(_replaced_item(torch._decomp.decomposition_table, op, shapes))
            op._dispatch_cache.clear()
        yield


@contextlib.contextmanager
def tracing_ops(guards: Guards) -> Iterator[None]:
    """While a tracer runs, tell `guards` where each op that it records starts and ends."""

    def proxy_call(original: Any, mode: Any, op: Any, before: bool, args: Any, kwargs: Any) -> Any:
        # The tracer records an op's decomposition in its place. There a guard selects the ops.
        if op in mode.decomposition_table or (not before and op._can_decompose()):
            return original(mode, op, before, args, kwargs)
        if op is aten.tensor_split.sections and shape_rules.splits_unevenly(*args, **kwargs):
            with mode:
                return shape_rules.tensor_split(*args, **kwargs)
        if op is aten.slice.Tensor and before:
            with mode:
                args, kwargs = shape_rules.clamped_slice(guards, *args, **kwargs), {}
        return guards.run(op, args, kwargs, lambda: original(mode, op, before, args, kwargs))

    def set_meta(original: Any, *args: Any) -> Any:
        with guards.env.suppress_guards():
            return original(*args)

    with (
        guards.filtering(),
        _wrapped(proxy_tensor, "proxy_call", proxy_call),
        # It asks about strides, only to describe them in a node's metadata, which we do not read.
        _wrapped(proxy_tensor, "set_meta", set_meta),
        # PyTorch's other rule for `view` derives a size such as `n // (n // 4)` where 4 was given.
        _wrapped(fake_impls, "_view_has_unbacked_input", lambda *_: True),
        # With ceil_mode, PyTorch branches on whether the last window starts inside the input.
        _wrapped(
            torch._meta_registrations,
            "pooling_output_shape_pad_lr",
            lambda _, *args: shape_rules.pooled_size(guards, *args),
        ),
    ):
        yield


@contextlib.contextmanager
def functionalizing(guards: Guards | None) -> Iterator[None]:
    """The patches for ExportedProgram.run_decompositions, which replays the graph twice."""
    if guards is None:
        with _whole_sequences():
            yield
        return

    def run_node(original: Any, interpreter: Any, node: Any) -> Any:
        """The first replay has no tracer, and views such as `reshape` decompose before theirs."""
        op = node.target
        with guards.replaying(op, functools.partial(source_of, node)):
            if op in _REGIONS:
                # PyTorch would call the region's module, whose ops would not pass through here.
                args, kwargs = interpreter.fetch_args_kwargs_from_env(node)
                return op(*map(_interpreted, args), **kwargs)
            # The decomposition of `narrow` branches on the sign of its start, which no size shows.
            if not isinstance(op, torch._ops.OpOverload) or op.overloadpacket is aten.narrow:
                return original(interpreter, node)
            args, kwargs = interpreter.fetch_args_kwargs_from_env(node)
            return guards.run(op, args, kwargs, lambda: original(interpreter, node))

    replay = _wrapped(torch.fx.Interpreter, "run_node", run_node)
    with _whole_sequences(), tracing_ops(guards), replay:
        yield


_REGIONS = (wrap_with_autocast, wrap_with_set_grad_enabled)


def _interpreted(value: Any) -> Any:
    return torch.fx.Interpreter(value).run if isinstance(value, torch.fx.GraphModule) else value

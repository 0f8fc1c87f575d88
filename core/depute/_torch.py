"""Every private name of PyTorch that depute uses, and every patch that it makes to PyTorch.

A new release of PyTorch may move any of these, so they are all in this file, and `make lint` checks
that no other file has one. Operators such as `aten._softmax` are not private in this sense.
"""

import contextlib
import copy
import functools
import logging
import re
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import torch
import torch._decomp
import torch._meta_registrations
import torch._refs  # registers PyTorch's reference decompositions
import torch.ao.quantization.fx._decomposed  # defines torch.ops.quantized_decomposed
import torch.export._trace
import torch.utils._pytree as pytree
from torch._dispatch.python import enable_python_dispatcher
from torch._export.non_strict_utils import _NonStrictTorchFunctionHandler
from torch._export.utils import _is_cia_op as is_composite
from torch._higher_order_ops.wrap import wrap_with_autocast, wrap_with_set_grad_enabled
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses import fake_impls
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, is_fake
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.export import ExportedProgram
from torch.export.dynamic_shapes import _combine_args as arguments_by_name
from torch.export.dynamic_shapes import _DimHint as DimHint
from torch.export.dynamic_shapes import _tree_map_with_path as map_dynamic_shapes
from torch.export.exported_program import _convert_guards_to_code
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.graph_module import _get_attr as attribute_of
from torch.fx.proxy import TracerBase
from torch.nn.modules.batchnorm import _NormBase as NormBase
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes as no_dispatch_modes
from torch.utils._sympy import functions as size_functions
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

quantized = torch.ops.quantized_decomposed
check, sym_sqrt = torch._check, torch._sym_sqrt
pack_padded_sequence, pad_packed_sequence = torch._pack_padded_sequence, torch._pad_packed_sequence
no_autocast, no_torch_function = torch._C._DisableAutocast, torch._C.DisableTorchFunction
# The name of the function that is on the stack while torch.export runs the model.
TRACING_FRAME = "_aot_export_non_strict"
# The attributes in which an nn.Module keeps its submodules, parameters and buffers.
MODULE_TABLES = ("_modules", "_parameters", "_buffers")

# Operators, nodes and tensors


def schema_of(op: Any) -> Any:
    return op._schema


def custom_op_schema(op: Any) -> Any:
    """The schema of an overload, of a packet's default overload, or of a `custom_op` function."""
    return schema_of(getattr(op, "_opoverload", None) or getattr(op, "default", op))


def overload_name(op: Any) -> str:
    """Return the overload's name, such as "Tensor" for aten.add.Tensor."""
    return str(op._overloadname)


def can_decompose(op: Any) -> bool:
    """Whether the op is defined in terms of other ops, which `op.decompose` then calls."""
    return bool(op._can_decompose())


def registered_decomposition(op: Any) -> Callable[..., Any] | None:
    return torch._decomp.decomposition_table.get(op)


def has_autocast_rule(op: Any) -> bool:
    return bool(op.has_kernel_for_dispatch_key(torch._C.DispatchKey.AutocastCPU))


def is_erased(node: Node) -> bool:
    return bool(node._erased)


def storage_id(tensor: torch.Tensor) -> int:
    """Equal for tensors that share memory. Unlike an address, it works for fake tensors too."""
    return int(tensor.untyped_storage()._cdata)


def has_gradient_hooks(tensor: torch.Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def backward_hooks(module: torch.nn.Module) -> list[dict[int, Any]]:
    """The dicts that hold a module's backward hooks and backward pre-hooks."""
    return [module._backward_hooks, module._backward_pre_hooks]


def write_count(tensor: torch.Tensor) -> int | None:
    """How often a tensor was written in place, or None for an inference-mode tensor."""
    return None if tensor.is_inference() else int(tensor._version)


def onednn_linear(x: torch.Tensor, weight: torch.Tensor, bias: Any) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def recurrent_weights(network: torch.nn.RNNBase) -> list[torch.Tensor]:
    """Return an RNN's weights, in the order that aten.lstm, aten.gru and the like take them."""
    network._update_flat_weights()
    return list(network._flat_weights)


def assume(condition: Any) -> None:
    """Tell tracing that a condition on sizes always holds, without adding a check for it.

    `check` would also derive bounds from it, which are wrong when a dynamic size is 1.
    """
    if isinstance(condition, torch.SymBool):
        env = condition.node.shape_env
        env.axioms.update(env.get_implications(env.simplify(condition.node.expr)))


def traced_node(value: Any) -> Node | None:
    """The node that gives this tensor in the graph that is being traced, if there is one."""
    mode = proxy_tensor.get_proxy_mode()
    if mode is None or not isinstance(value, torch.Tensor):
        return None
    slot = proxy_tensor.get_proxy_slot(value, mode.tracer, None)
    return slot and slot.proxy.node


def trace_graph(function: Callable[..., Any], inputs: Any, pre_dispatch: bool) -> GraphModule:
    """Trace a function of fake tensors that may also read real ones."""
    tracer = proxy_tensor.make_fx(function, pre_dispatch=pre_dispatch, _allow_non_fake_inputs=True)
    return tracer(*inputs)


# Exported programs


def with_parts(
    program: ExportedProgram,
    module: GraphModule,
    signature: Any = None,
    calls: Any = None,
    constants: Mapping[str, Any] | None = None,
) -> ExportedProgram:
    """A copy with another graph module and, if given, another signature and call graph.

    `constants` are added to the program's own.
    """
    changed = copy.copy(program)
    changed._graph_module = module
    changed._constants = {**program.constants, **(constants or {})}
    changed._graph_signature = signature or program.graph_signature
    changed._module_call_graph = calls or program.module_call_graph
    return changed


def with_graph(program: ExportedProgram, graph: Graph, signature: Any = None) -> ExportedProgram:
    """A copy with an edited copy of its graph and, if given, another signature."""
    module = GraphModule(program.graph_module, graph)
    module.meta.update(program.graph_module.meta)
    return with_parts(program, module, signature)


def saved_guard_sources(program: ExportedProgram) -> list[str]:
    """The guards that a loaded program has only as Python source. A live program has none."""
    written = getattr(program, "_guards_code", ())
    live = set(_convert_guards_to_code(program.graph_module)) if written else set()
    return [source for source in written if source not in live]


# Symbolic sizes. `env` is a ShapeEnv.


def original_symbol(size: torch.SymInt) -> Any:
    """The expression that a size was made with, before any guard replaced its symbols."""
    return size.node._expr


def narrow_range(env: Any, symbol: Any, bounds: Any) -> None:
    env._update_var_to_range(symbol, bounds)


def replace_symbol(env: Any, symbol: Any, value: Any, reason: str) -> None:
    env._set_replacement(symbol, value, reason)


def guards_are_suppressed(env: Any) -> bool:
    return bool(env._suppress_guards_tls())


def quick_comparison(env: Any, expression: Any) -> Any:
    """A comparison's value if the symbols' ranges alone decide it, or else None."""
    return env._maybe_fast_eval_comparison(expression)


def static_value(env: Any, expression: Any) -> Any:
    """An expression's value if it is the same at all sizes, or else None."""
    return env._maybe_evaluate_static(expression)


# ShapeEnv's own static evaluation, which `deciding_comparisons` does not patch.
unpatched_static_value = ShapeEnv._maybe_evaluate_static

# The log messages and warnings to silence. They say nothing about the user's model, or they repeat
# an error that depute raises.

_NOISY_LOGS = {
    "torch._subclasses.fake_tensor": "failed while attempting to run meta",
    "torch.export": "Ran into the following error when deserializing",
    "torch.fx.experimental.symbolic_shapes": "Unable to find user code",
    "torch.utils._pytree": "register_constant() on Enum subclasses",
    "torchao": "Failed to load",  # its CUDA libraries
    "torchao.kernel.intmm": "Detected no triton",
}
_NOISY_WARNINGS = (
    # Copying a graph copies its pytree specs, one of whose classes PyTorch has deprecated.
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    # nn.LSTM and its relatives reassign their own list of weights in `forward`.
    r"The tensor attributes? (\S*\._flat_weights\[\d+\],? )+(was|were) assigned during export",
)


@contextlib.contextmanager
def without_noise() -> Iterator[None]:
    """Silence the messages listed above.

    Unlike `warnings.catch_warnings`, this keeps any filters that are added inside the block.
    """

    def is_wanted(record: logging.LogRecord) -> bool:
        return _NOISY_LOGS[record.name] not in str(record.msg)

    filters: Any = warnings.filters
    entry = ("ignore", re.compile("|".join(_NOISY_WARNINGS)), Warning, None, 0)
    filters.insert(0, entry)
    for name in _NOISY_LOGS:
        logging.getLogger(name).addFilter(is_wanted)
    try:
        yield
    finally:
        for name in _NOISY_LOGS:
            logging.getLogger(name).removeFilter(is_wanted)
        if entry in filters:
            filters.remove(entry)


# Patches. PyTorch has no hook for any of these. Each is a context manager that restores exactly
# what it replaced. A `wrapper` is called with the original function, and then with its arguments.

Patch = contextlib.AbstractContextManager[None]
Wrapper = Callable[..., Any]


@contextlib.contextmanager
def _wrapped(owner: Any, name: str, wrapper: Wrapper) -> Iterator[None]:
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


def keeping_frames(choose: Callable[[traceback.StackSummary], Any]) -> Patch:
    """Let `choose` filter each node's stack trace. PyTorch keeps only frames of `forward`."""
    return _wrapped(TracerBase, "_filter_traceback_frames", lambda *given: choose(given[-1]))


def without_partial_graph() -> Patch:
    """Stop torch.export from printing the partial graph of a data-dependent error."""

    def trace(original: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except RuntimeError as error:
            vars(error).pop("partial_fx_graph", None)
            raise

    return _wrapped(torch.fx.Tracer, "trace", trace)


def around_assignment_hook(wrapper: Wrapper) -> Patch:
    """Wrap the step of torch.export that starts to watch for assignments to buffers.

    That step returns a handle, whose `remove` is called when the model has been traced.
    """
    return _wrapped(torch.export._trace, "register_buffer_assignment_hook", wrapper)


def around_fake_inputs(wrapper: Wrapper) -> Patch:
    """Wrap the step of torch.export that creates the ShapeEnv, before the model runs."""
    return _wrapped(torch.export._trace, "make_fake_inputs", wrapper)


def around_constraint_check(wrapper: Wrapper) -> Patch:
    """Wrap PyTorch's check of named Dims, which fails on any unproved guard, even a true one."""
    return _wrapped(torch.export._trace, "produce_guards_and_solve_constraints", wrapper)


def around_value_errors(wrapper: Wrapper) -> Patch:
    """Wrap the function that makes tracing's error about a branch on a tensor's value."""
    return _wrapped(ShapeEnv, "_make_data_dependent_error", wrapper)


def around_floor_division(wrapper: Wrapper) -> Patch:
    """Wrap `//` on a dynamic size."""
    return _wrapped(torch.SymInt, "__floordiv__", wrapper)


def around_function_table(wrapper: Wrapper) -> Patch:
    """Wrap the method in which tracing swaps some torch functions for others, to add our swaps."""
    return _wrapped(_NonStrictTorchFunctionHandler, "_override", wrapper)


@contextlib.contextmanager
def around_autograd_functions(wrapper: Wrapper) -> Iterator[None]:
    """Call `wrapper(kind, *args)` in place of an autograd.Function's `forward`, on this thread.

    If it returns NotImplemented, `forward` runs. `apply` itself cannot be patched, since it is
    native and a model may hold it. But `apply` makes a context object just before it looks up
    `forward`, so that object's constructor swaps `forward` for one call.
    """
    context: Any = torch.autograd.function.BackwardCFunction
    thread = threading.get_ident()

    def construct(ctx: Any) -> None:
        kind = ctx._forward_cls
        own, original = vars(kind).get("forward"), kind.forward

        def forward(*args: Any, **kwargs: Any) -> Any:
            del kind.forward
            if own is not None:
                kind.forward = own
            result = wrapper(kind, *(x for x in args if x is not ctx), **kwargs)
            return original(*args, **kwargs) if result is NotImplemented else result

        if threading.get_ident() == thread:
            kind.forward = staticmethod(forward)

    context.__init__ = construct
    try:
        yield
    finally:
        del context.__init__


def around_is_contiguous_in_bodies(wrapper: Wrapper) -> Patch:
    """Wrap Dynamo's `is_contiguous`. Dynamo traces the bodies of branches and loops."""
    from torch._dynamo.variables import TensorVariable

    def call_method(original: Any, tensor: Any, tx: Any, name: str, *args: Any, **kw: Any) -> Any:
        method = functools.partial(wrapper, original) if name == "is_contiguous" else original
        return method(tensor, tx, name, *args, **kw)

    return _wrapped(TensorVariable, "call_method", call_method)


def around_forward(kind: type, wrapper: Wrapper) -> Patch:
    """Wrap the `forward` of one of PyTorch's own modules that cannot be traced."""
    return _wrapped(kind, "forward", wrapper)


def without_causal_detection() -> Patch:
    """Stop nn.Transformer from reading its mask's values to see whether the mask is causal.

    Tracing cannot read values. The test only selects a faster kernel, and without the test the mask
    is applied as usual.
    """

    def is_causal(original: Any, mask: Any, is_causal: Any = None, size: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling() or is_fake(mask) or proxy_tensor.get_proxy_mode():
            return is_causal is True
        return original(mask, is_causal, size)

    return _wrapped(torch.nn.modules.transformer, "_detect_is_causal_mask", is_causal)


@contextlib.contextmanager
def with_shape_rules(rules: Mapping[Any, Callable[..., Any]]) -> Iterator[None]:
    """Give composite ops a rule for their results' shapes, in place of running their parts.

    PyTorch finds an LSTM's shapes by stepping through the sequence. That is slow, and it fixes a
    dynamic length to the example's.
    """
    key = torch._C.DispatchKey.CompositeImplicitAutograd

    def shapes_only(original: Any, rule: Any, x: torch.Tensor, *rest: Any) -> Any:
        values_matter = proxy_tensor.get_proxy_mode() is not None or not is_fake(x)
        return (original if values_matter else rule)(x, *rest)

    with contextlib.ExitStack() as stack:
        for op, rule in rules.items():
            shapes = functools.partial(shapes_only, op.py_kernels[key], rule)
            stack.callback(op._dispatch_cache.clear)
            stack.enter_context(_replaced_item(op.py_kernels, key, shapes))
            stack.enter_context(_replaced_item(torch._decomp.decomposition_table, op, shapes))
            op._dispatch_cache.clear()
        yield


@contextlib.contextmanager
def around_traced_ops(env: Any, wrapper: Wrapper, pooled_size: Wrapper) -> Iterator[None]:
    """Wrap each op that a tracer records, and turn off PyTorch's needless comparisons of sizes.

    `pooled_size` replaces PyTorch's formula, which branches on the last window under `ceil_mode`.
    """

    def set_meta(original: Any, *args: Any) -> Any:
        with env.suppress_guards():
            return original(*args)

    with (
        _wrapped(proxy_tensor, "proxy_call", wrapper),
        # `set_meta` compares strides only for metadata that we do not read, so drop its guards.
        _wrapped(proxy_tensor, "set_meta", set_meta),
        # Force the shape rule of `view` that is meant for data-dependent sizes. The usual rule
        # derives a size such as `n // (n // 4)` where 4 was given.
        _wrapped(fake_impls, "_view_has_unbacked_input", lambda *_: True),
        _wrapped(torch._meta_registrations, "pooling_output_shape_pad_lr", pooled_size),
    ):
        yield


def around_replayed_nodes(wrapper: Wrapper) -> Patch:
    """Wrap the execution of each node by an FX Interpreter.

    `run_decompositions` replays the graph once without tracing, and no other hook sees those ops.
    """
    return _wrapped(torch.fx.Interpreter, "run_node", wrapper)


@contextlib.contextmanager
def deciding_comparisons(env: Any, evaluate: Wrapper, static_value: Wrapper) -> Iterator[None]:
    """Let our functions answer one ShapeEnv's comparisons, and so choose which become guards."""
    if "evaluate_expr" in vars(env):
        yield
        return
    simplify: Any = functools.partial(static_value)
    simplify.cache_clear = env._maybe_evaluate_static.cache_clear
    env.evaluate_expr, env._maybe_evaluate_static = evaluate, simplify
    try:
        yield
    finally:
        del env.evaluate_expr, env._maybe_evaluate_static

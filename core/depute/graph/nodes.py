"""Reading and editing the nodes of an exported graph.

depute keeps private keys in `node.meta`. The main ones are those in PROVENANCE, and these:
"constant" holds a weight's tensor, and "state" a mutable buffer's State. "body" holds the graph of
a branch or a loop. "writes", on the output node, lists the names of the mutated placeholders.
"""

import functools
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate, map_arg

from depute._torch import (
    FakeTensor,
    FakeTensorMode,
    HigherOrderOperator,
    OpOverload,
    no_autocast,
    schema_of,
)
from depute.graph.guards import guards_of

# The keys that a new node inherits from the node that it replaces. "origin" is the op that the
# model called, and "call_index" counts earlier calls of that op in the same module. "fused" lists
# the debug handle and name of each op fused into the node. "declined" says why backends refused it.
# "narrows_mask" marks an op that depute added to bring an attention mask into fp16's range.
PROVENANCE = (
    *("stack_trace", "nn_module_stack", "debug_handle"),
    *("origin", "call_index", "fused", "declined", "needs_fp32", "narrows_mask"),
)
NUMBERS = (int, float, bool, torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True, eq=False)
class State:
    """A mutable buffer. Methods that use the same tensor of the model share one State."""

    name: str
    initial: torch.Tensor
    # Identifies the model's tensor, to tell apart buffers that have the same name.
    identity: Any = None
    # True if another method has a different buffer of this name, so `name` has a method prefix.
    renamed: bool = False


def constant_of(argument: object) -> torch.Tensor | None:
    """Return the tensor of a weight or a folded constant, or else None. Never write to it."""
    return argument.meta.get("constant") if isinstance(argument, Node) else None


def state_of(argument: object) -> State | None:
    """Return the `name` and `initial` value of a mutable buffer's node, or None for others."""
    return argument.meta.get("state") if isinstance(argument, Node) else None


def placeholders(graph: Graph) -> list[Node]:
    return list(graph.find_nodes(op="placeholder"))


def user_inputs(graph: Graph) -> list[Node]:
    return [p for p in placeholders(graph) if "constant" not in p.meta and "state" not in p.meta]


def writes(graph: Graph) -> dict[Node, Node]:
    """Map each mutated buffer or input to its new value. The graph outputs these values first."""
    output = graph.output_node()
    by_name = {node.name: node for node in placeholders(graph)}
    names = output.meta.get("writes", ())
    return {by_name[name]: value for name, value in zip(names, outputs(graph), strict=False)}


def outputs(graph: Graph) -> list[Any]:
    results: Any = graph.output_node().args[0]
    return list(results)


def user_outputs(graph: Graph) -> list[Any]:
    return outputs(graph)[len(graph.output_node().meta.get("writes", ())) :]


def leaves(value: Any) -> list[Any]:
    """Return the items of a list or tuple, or a list of just the value."""
    return list(value) if isinstance(value, (list, tuple)) else [value]


def tensors_of(node: Node) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(node.meta.get("val")) if isinstance(leaf, torch.Tensor)]


def is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), NUMBERS)


def is_getitem(node: Node) -> bool:
    return node.target is operator.getitem


def producer(getitem: Node) -> Node:
    return getitem.all_input_nodes[0]


def with_getitems(nodes: Iterable[Node]) -> list[Node]:
    return [n for node in nodes for n in (node, *filter(is_getitem, node.users))]


def is_tuned(node: Node) -> bool:
    """Whether this op was withheld from a CPU backend, as the runtime has a fast kernel for it."""
    return bool(node.meta.get("tuned"))


def failed_to_compile(node: Node) -> bool:
    """Whether a backend's partitioner accepted this op, but its compiler then refused it."""
    return bool(node.meta.get("failed_to_compile"))


def fallback_reason(node: Node) -> str:
    reasons = [f"{backend}: {why}" for backend, why in node.meta.get("declined", {}).items()]
    return "; ".join(reasons) or "no backend was offered it"


def is_operator(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and bool(tensors_of(node))


def operators(graph: Graph) -> list[Node]:
    """Return the nodes that a backend may take: the operators that produce tensors."""
    return [node for node in graph.nodes if is_operator(node)]


def op_name(node: Node) -> str:
    """Return the full name of a node's op, such as "aten.add.Tensor"."""
    if isinstance(node.target, (OpOverload, str)):
        return str(node.target)
    return str(getattr(node.target, "__name__", node.target))


def base_name(node: Node) -> str:
    """Return a name such as "add" for aten.add.Tensor, or "" for a node that calls no operator."""
    return str(node.target).split(".")[1] if isinstance(node.target, OpOverload) else ""


def class_name(kind: str | type) -> str:
    """Return a module class's full name, as `nn_module_stack` has it. A string stays as it is."""
    return kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__qualname__}"


def class_names(kind: type) -> set[str]:
    """Return the full names of a class and of all its subclasses."""
    return {class_name(kind)}.union(*map(class_names, type.__subclasses__(kind)))


def dtype_name(dtype: torch.dtype) -> str:
    """Return a dtype's name without "torch.", such as "float32"."""
    return str(dtype).removeprefix("torch.")


@dataclass(frozen=True)
class Parameter:
    name: str
    # The type as the op's schema writes it, such as "Tensor", "Optional[int]" or "List[int]".
    type: str
    default: Any
    keyword_only: bool
    is_out: bool


_ENUM_DEFAULTS: dict[str, dict[int, Any]] = {
    "dtype": {4: torch.int64},
    "memory_format": {0: torch.contiguous_format},
}


@functools.cache
def parameters(op: Any) -> tuple[Parameter, ...]:
    found = []
    for argument in schema_of(op).arguments:
        default = argument.default_value
        if isinstance(default, int):
            default = _ENUM_DEFAULTS.get(argument.name, {}).get(default, default)
        kind = str(argument.type)
        found.append(Parameter(argument.name, kind, default, argument.kwarg_only, argument.is_out))
    return tuple(found)


def arguments(node: Node) -> dict[str, Any]:
    """Return an operator's arguments by name, in the schema's order, with defaults filled in."""
    return {
        p.name: node.args[i] if i < len(node.args) else node.kwargs.get(p.name, p.default)
        for i, p in enumerate(parameters(node.target))
    }


def first_argument(node: Node) -> Any:
    return next(iter(arguments(node).values()))


def set_arguments(node: Node, **changed: Any) -> None:
    """Change some of an operator's arguments, by name."""
    node.args, node.kwargs = split_arguments(node.target, arguments(node) | changed)


def split_arguments(op: Any, named: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    args = tuple(named[p.name] for p in parameters(op) if not p.keyword_only)
    return args, {p.name: named[p.name] for p in parameters(op) if p.keyword_only}


def values_of(arguments: Any) -> Any:
    return map_arg(arguments, lambda node: node.meta["val"])


def fake_mode_of(graph: Graph) -> FakeTensorMode:
    for node in graph.nodes:
        for tensor in tensors_of(node):
            if isinstance(tensor, FakeTensor):
                return tensor.fake_mode
    return FakeTensorMode()


def dense(value: Any) -> Any:
    """Replace each fake tensor in a nested value with a row-major one of the same shape."""

    def make_dense(leaf: Any) -> Any:
        if not isinstance(leaf, FakeTensor) or _is_plain(leaf):
            return leaf
        return fake_tensor(leaf.fake_mode, leaf.shape, leaf.dtype)

    return map_aggregate(value, make_dense)


def _is_plain(tensor: torch.Tensor) -> bool:
    # Asking a symbolic tensor whether it is contiguous could add a guard.
    if not all(isinstance(size, int) for size in (*tensor.shape, *tensor.stride())):
        return False
    marked = tensor.is_conj() or tensor.is_neg() or tensor.requires_grad
    offset = tensor.storage_offset()
    return isinstance(offset, int) and offset == 0 and tensor.is_contiguous() and not marked


def fake_tensor(mode: FakeTensorMode, shape: Any, dtype: torch.dtype) -> FakeTensor:
    if all(isinstance(size, int) for size in shape):
        return FakeTensor(mode, torch.empty(shape, dtype=dtype, device="meta"), torch.device("cpu"))
    # Suppressing guards is safe: any that this would add are about strides, which do not matter.
    with mode, mode.shape_env.suppress_guards():
        return torch.empty(shape, dtype=dtype)


def inherit(node: Node, like: Node) -> None:
    node.meta.update({key: like.meta[key] for key in PROVENANCE if key in like.meta})


def add_note(graph: Graph, *notes: str) -> None:
    """Record lines for the export report."""
    output = graph.output_node()
    output.meta["notes"] = (*output.meta.get("notes", ()), *notes)


def note_fused(node: Node, merged: Iterable[Node]) -> None:
    """Record that other ops were fused into a node, so that profiles list them with it."""
    found = list(node.meta.get("fused", ()))
    for other in merged:
        if other is not node and is_operator(other):
            found += [
                (other.meta.get("debug_handle"), op_name(other)),
                *other.meta.get("fused", ()),
            ]
    node.meta["fused"] = tuple(dict.fromkeys(found))


def call(before: Node, op: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
    """Insert a call before a node, with that node's source line and module, and return it."""
    graph = before.graph
    with graph.inserting_before(before):
        node = graph.call_function(op, args, kwargs)
    mode, given = fake_mode_of(graph), (values_of(args), values_of(kwargs))
    compute = functools.partial(op, *given[0], **given[1])
    with mode, torch.no_grad(), no_autocast():
        if mode.shape_env is not None and isinstance(op, OpOverload):
            guards = guards_of(mode.shape_env)
            with guards.filtering(), guards.replaying(op, lambda: source_of(before)):
                value = guards.run(op, *given, compute)
        else:
            value = compute()
    node.meta["val"] = dense(value)
    inherit(node, before)
    return node


def add_constant(graph: Graph, tensor: torch.Tensor, name: str = "constant") -> Node:
    """Add a node for a constant tensor, and return it."""
    value = fake_tensor(fake_mode_of(graph), tensor.shape, tensor.dtype)
    name = "c_" + re.sub(r"\W", "_", name)
    if graph.output_node().meta.get("is_body"):
        # The caller of a branch or a loop fixes its inputs, so use get_attr and not a placeholder.
        inputs = placeholders(graph)
        with graph.inserting_after(inputs[-1]) if inputs else graph.inserting_before(None):
            node = graph.create_node("get_attr", name, name=name)
    else:
        with graph.inserting_before(None):
            node = graph.placeholder(name)
    node.target = node.name
    node.meta.update(val=value, constant=tensor)
    return node


def replace(node: Node, new: Any) -> None:
    """Replace a node with `new` and erase it. For an op with several results, give a sequence."""
    if isinstance(new, Node):
        node.replace_all_uses_with(new, lambda user: user is not new)
    elif isinstance(new, (list, tuple)):
        for getitem in list(node.users):
            index: Any = getitem.args[1]
            replace(getitem, new[index])
    else:
        for user in list(node.users):
            user.args = map_arg(user.args, lambda used: new if used is node else used)
            user.kwargs = map_arg(user.kwargs, lambda used: new if used is node else used)
    node.graph.erase_node(node)


def has_effect(node: Node) -> bool:
    """Whether a node must run even if unused: an assertion, or control flow that holds one."""
    if isinstance(node.target, OpOverload):
        return not schema_of(node.target).returns
    return any(has_effect(inner) for body in bodies_of(node) for inner in body.nodes)


def remove_unused(graph: Graph) -> None:
    """Erase the operators and constants that no output needs."""
    for node in reversed(graph.nodes):
        if node.users or node.op == "output":
            continue
        if "constant" in node.meta or (node.op != "placeholder" and not has_effect(node)):
            graph.erase_node(node)


def bodies_of(node: Node) -> list[Graph]:
    if not isinstance(node.target, HigherOrderOperator):
        return []
    return [used.meta["body"] for used in node.all_input_nodes if "body" in used.meta]


def all_graphs(graph: Graph) -> Iterator[Graph]:
    """Yield a graph, and the bodies of its branches and loops."""
    yield graph
    for node in graph.find_nodes(op="get_attr"):
        if "body" in node.meta:
            yield from all_graphs(node.meta["body"])


_FRAME = re.compile(r'File "([^"]+)", line (\d+), in [^\n]*(?:\n {4}([^\n]*))?')
_TORCH = os.path.dirname(torch.__file__) + os.sep
# Skip the tracer's frames, and generated code, whose file names differ between processes.
_TRACING = (f"{_TORCH}export{os.sep}", f"{_TORCH}fx{os.sep}", "<eval_with_key")


def source_of(node: Node) -> str:
    """Return the innermost line of user code that made a node, as "file:line: code", or ""."""
    found = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [frame for frame in found if not frame[0].startswith(_TRACING)]
    users = [frame for frame in frames if not frame[0].startswith(_TORCH)]
    if not frames:
        return ""
    file, line, code = (users or frames)[-1]
    return f"{file}:{line}: {code.strip()}" if code.strip() else f"{file}:{line}"


def module_of(node: Node) -> str:
    """Return the name of the innermost submodule that made a node, or "" for the model itself."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    return str(stack[-1][0]) if stack else ""


def is_random(node: Node) -> bool:
    """Whether an op draws random numbers. Dropout that is switched off does not."""
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = arguments(node)
    switches = ("train", "training", "dropout_p", "dropout")
    return all(given.get(name) is None or bool(given[name]) for name in switches)

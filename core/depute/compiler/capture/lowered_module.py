"""A module that is lowered by itself, and then used inside a larger model."""

import secrets
import weakref
from typing import Any, ClassVar

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate

from depute._torch import pytree
from depute.compiler.diagnostics import refusal, show
from depute.compiler.ir.method import Method
from depute.errors import ExportError, InputError
from depute.graph.nodes import (
    add_constant,
    constant_of,
    fake_mode_of,
    fake_tensor,
    inherit,
    placeholders,
    replace,
    state_of,
    user_inputs,
    user_outputs,
)
from depute.graph.sizes import expressions, is_static
from depute.program import Program, view_of
from depute.runtime.module import Module, load


class _Lowered:
    by_key: ClassVar["weakref.WeakValueDictionary[int, _Lowered]"] = weakref.WeakValueDictionary()

    def __init__(self, method: Method, program: Program) -> None:
        self.method, self.program = method, program
        self.module: Module | None = None
        # The key is random, so that one in a saved program matches nothing in another process.
        self.key = secrets.randbits(62)
        self.by_key[self.key] = self

    def __deepcopy__(self, memo: Any) -> "_Lowered":
        return self


def _values(nodes: list[Node]) -> list[torch.Tensor]:
    return [node.meta["val"] for node in nodes]


@torch.library.custom_op("depute::call_lowered", mutates_args=())
def _call_lowered(inputs: list[torch.Tensor], key: int) -> list[torch.Tensor]:
    lowered = _Lowered.by_key[key]
    lowered.module = lowered.module or load(view_of(lowered.program), verify=False)
    like = _values(user_outputs(lowered.method.graph))
    results = zip(lowered.module.run(*inputs), like, strict=True)
    return [torch.from_numpy(result).to(value.dtype) for result, value in results]


@_call_lowered.register_fake
def _(inputs: list[torch.Tensor], key: int) -> list[torch.Tensor]:
    lowered = _Lowered.by_key[key]
    expected = _values(user_inputs(lowered.method.graph))
    if [(x.dtype, expressions(x)) for x in inputs] != [(x.dtype, expressions(x)) for x in expected]:
        raise InputError(
            f"a lowered module got {show(inputs)}, but was lowered for {show(expected)}. Lower it "
            "with the inputs that it gets in this model"
        )
    like = _values(user_outputs(lowered.method.graph))
    return [torch.empty(expressions(value), dtype=value.dtype) for value in like]


class LoweredModule(torch.nn.Module):
    """What `depute.lower_module` returns. Calling it runs the backend's blob."""

    def __init__(self, method: Method, program: Program) -> None:
        super().__init__()
        graph = method.graph
        values = [
            getattr(x, "meta", {}).get("val") for x in user_inputs(graph) + user_outputs(graph)
        ]
        if any(map(state_of, placeholders(graph))) or graph.output_node().meta["writes"]:
            raise ExportError(f"a lowered module cannot mutate buffers or inputs. {_INSTEAD}")
        if not all(isinstance(value, torch.Tensor) and is_static(value) for value in values):
            raise ExportError(f"a lowered module takes and gives only static tensors. {_INSTEAD}")
        self._lowered = _Lowered(method, program)
        # An ExportedProgram refers to this module only by an integer key into the weak table
        # `_Lowered.by_key`. But a program keeps its buffers alive, so attach the table's entry to a
        # buffer. The key then stays valid as long as the program exists.
        self.register_buffer("anchor", torch.empty(0), persistent=False)
        self.anchor.lowered = self._lowered

    @property
    def program(self) -> Program:
        """The module alone, as a program that can be saved."""
        return self._lowered.program

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        method = self._lowered.method
        count = method.in_spec.child(0).num_children
        by_name = dict(kwargs)
        args += tuple(by_name.pop(x) for x in method.names[len(args) : count] if x in by_name)
        try:
            # This matches the entries of a dict by their keys.
            inputs = method.in_spec.flatten_up_to((args, by_name))
        except ValueError as error:
            raise InputError(
                f"a lowered module got {len(args)} inputs and the keywords {list(by_name)}, but "
                f"was lowered for {method.names}. Nest the inputs in the same way ({error})"
            ) from None
        return pytree.tree_unflatten(_call_lowered(inputs, self._lowered.key), method.out_spec)


_INSTEAD = "Export the whole model, with Restrict(partitioner, only_modules=[...])"


def inline_lowered(graph: Graph) -> None:
    """Replace each call of a lowered module with the delegate calls of that module's graph."""
    mode = fake_mode_of(graph)

    def refake(value: Any) -> Any:
        return fake_tensor(mode, value.shape, value.dtype) if torch.is_tensor(value) else value

    for node in graph.find_nodes(op="call_function", target=torch.ops.depute.call_lowered.default):
        inputs, key = node.args
        if key not in _Lowered.by_key:
            raise refusal(node, "its lowered module is gone", "Lower and export in one process")
        inner = _Lowered.by_key[key].method.graph
        copies = dict(zip(user_inputs(inner), inputs, strict=True))
        for source in inner.nodes:
            if (constant := constant_of(source)) is not None:
                copies[source] = add_constant(graph, constant, source.name)
            elif source.op not in ("placeholder", "output"):
                with graph.inserting_before(node):
                    copies[source] = new = graph.node_copy(source, copies.__getitem__)
                new.meta["val"] = map_aggregate(source.meta["val"], refake)
                inherit(new, node)
        replace(node, [copies[result] for result in user_outputs(inner)])

"""Converts lowered methods to the contents of a .pte file."""

import json
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from depute.compiler.capture.input_rules import InputRules
from depute.compiler.emit import memory
from depute.compiler.emit.guards import compile_guards
from depute.compiler.emit.linearize import Linearizer
from depute.compiler.emit.nesting import describe_nesting
from depute.compiler.ir.delegate import Delegate
from depute.compiler.ir.instructions import (
    Instruction,
    Listing,
    ListOf,
    NumberSlot,
    Storage,
    TensorSlot,
)
from depute.compiler.ir.method import Method
from depute.compiler.lowering.portable import Kernels
from depute.errors import ExportError
from depute.format import metadata, pte, schema
from depute.graph.nodes import State, dtype_name, state_of, tensors_of, writes
from depute.graph.sizes import expression, lower_bound
from depute.program import add_named_data

_SLOTS = (TensorSlot, NumberSlot)
_FIXED = (int, float, str, type(None))


def as_bytes(data: Any) -> memoryview:
    """The bytes of a tensor, an array or a buffer in row-major order, copied only if necessary."""
    if isinstance(data, torch.Tensor):
        plain = data.detach().resolve_conj().resolve_neg().contiguous()
        flat = plain.as_strided((plain.numel(),), (1,))
        data = flat.view(torch.uint8).numpy()
    if isinstance(data, np.ndarray):
        data = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
    return memoryview(data).cast("B") if len(data) else memoryview(b"")


def emit(
    methods: Mapping[str, Method], kernels: Kernels
) -> tuple[pte.Pte, int, dict[str, Listing]]:
    """Return the file's contents, the bytes of planned memory, and each method's instructions."""
    listings = {name: Linearizer(kernels).method(method.graph) for name, method in methods.items()}
    arenas = {name: memory.plan(listing) for name, listing in listings.items()}
    file = _File(listings, kernels.for_executorch)
    infos = []
    for name, listing in listings.items():
        if file.needs_depute(listing):
            # ExecuTorch's runtime would neither share nor zero this method's buffers, so call a
            # kernel that it lacks to make it refuse the file. Appending keeps jump targets valid.
            listing.instructions.append(Instruction("kernel", "depute::needs_depute", []))
        file.contents.plans.append(_Plan(file).build(name, listing, arenas[name]))
        infos.append(_metadata(name, methods[name], listing))
    pte.write_metadata(file.contents, infos)
    return file.contents, sum(arenas.values()) + file.state_size, listings


def _states(listing: Listing) -> dict[State, None]:
    slots = [slot for instruction in listing.instructions for slot in instruction.tensors()]
    slots += [slot for slot in listing.outputs if isinstance(slot, TensorSlot)]
    return {state: None for slot in slots if (state := slot.storage.root.state)}


def _refuse_sharing(listings: Mapping[str, Listing]) -> None:
    """For ExecuTorch's runtime, refuse a mutable buffer that two methods use.

    This includes a buffer that is stored inside a backend.
    """
    seen: dict[State, Listing] = {}
    for listing in listings.values():
        graphs = [x.target.graph for x in listing.instructions if isinstance(x.target, Delegate)]
        held = [state for graph in graphs for state in map(state_of, graph.nodes) if state]
        for state in (*_states(listing), *held):
            if seen.setdefault(state, listing) is not listing:
                raise ExportError(
                    f'several methods use the mutable buffer "{state.name}", but ExecuTorch '
                    'would give each its own. Export with runtime="depute"'
                )


class _File:
    """The parts of a file that its methods share: constants, blobs and mutable buffers."""

    def __init__(self, listings: Mapping[str, Listing], for_executorch: bool) -> None:
        self.contents = pte.Pte()
        self.state_size = 0
        self.state_offsets: dict[State, int] = {}
        # The 1-based index of each buffer's initial value. Buffers without one start as zeros.
        self.initial: dict[State, int] = {}
        self.shared: set[State] = set()
        if for_executorch:
            _refuse_sharing(listings)
        for listing in listings.values():
            for state in _states(listing):
                if state not in self.state_offsets:
                    self._add_state(state, for_executorch)
                else:
                    self.shared.add(state)

    def _add_state(self, state: State, for_executorch: bool) -> None:
        data = as_bytes(state.initial)
        self.state_offsets[state] = self.state_size
        self.state_size += memory.aligned(len(data))
        if for_executorch or np.frombuffer(data, np.uint8).any():
            self.contents.initial_values.append(data)
            self.initial[state] = len(self.contents.initial_values)

    def needs_depute(self, listing: Listing) -> bool:
        return any(s in self.shared or s not in self.initial for s in _states(listing))


class _Plan:
    """Builds one method's execution plan: its values, instructions, operators and delegates."""

    def __init__(self, file: _File) -> None:
        self.file = file
        self.values: list[schema.Value] = []
        self.indices: dict[Any, int] = {}
        self.operators: dict[str, int] = {}
        self.delegates: list[schema.Delegate] = []

    def build(self, name: str, listing: Listing, arena_size: int) -> schema.Plan:
        # Each input gets its own entry in the value table. Literals normally share entries, but a
        # runtime overwrites an input's entry.
        inputs = [
            self.index(x) if isinstance(x, _SLOTS) else self._add(self._value(x))
            for x in listing.inputs
        ]
        instructions = [schema.Instruction(self._instruction(i)) for i in listing.instructions]
        outputs = [self.index(output) for output in listing.outputs]
        states = _states(listing)
        for state in states:
            self._declare(state)
        return schema.Plan(
            name,
            schema.Containers(),
            self.values,
            inputs,
            outputs,
            [schema.Chain(inputs, outputs, instructions)],
            [schema.Operator(*operator.partition(".")[::2]) for operator in self.operators],
            self.delegates,
            [0, arena_size, self.file.state_size] if states else [0, arena_size],
        )

    def _add(self, value: Any) -> int:
        self.values.append(schema.Value(value))
        return len(self.values) - 1

    def index(self, item: Any) -> int:
        """The value table's index for a slot or a literal. Equal literals share one entry."""
        key = item
        if isinstance(item, ListOf):
            key = (item.type, *(x if isinstance(x, _SLOTS) else repr(x) for x in item))
        elif not isinstance(item, _SLOTS):
            key = repr(item)
        if key not in self.indices:
            self.indices[key] = self._add(self._value(item))
        return self.indices[key]

    def _value(self, item: Any) -> Any:
        match item:
            case TensorSlot():
                return self._tensor(item)
            case NumberSlot():
                return self._value(item.initial)
            case ListOf():
                return self._list(item)
            case None:
                return schema.Null()
            case bool():
                return schema.Bool(item)
            case int() if -(2**63) <= item < 2**63:
                return schema.Int(item)
            case float():
                return schema.Double(item)
            case str():
                return schema.String(item)
        raise ExportError(f"a file cannot hold the value {item!r}. Make it a tensor")

    def _list(self, items: ListOf) -> Any:
        if "Optional[Tensor]" in items.type:
            return schema.OptionalTensorList([-1 if x is None else self.index(x) for x in items])
        if "Tensor" in items.type:
            return schema.TensorList([self.index(item) for item in items])
        if not any(isinstance(item, NumberSlot) for item in items):
            if "float" in items.type:
                return schema.DoubleList([float(item) for item in items])
            if "bool" in items.type:
                return schema.BoolList(list(items))
        return schema.IntList([self.index(item) for item in items])

    def _tensor(self, slot: TensorSlot) -> schema.Tensor:
        order = [0, 2, 3, 1] if slot.channels_last else list(range(len(slot.sizes)))
        dtype = schema.DTYPES[dtype_name(slot.dtype)][0]
        tensor = schema.Tensor(dtype, 0, slot.sizes, order, dynamism=int(slot.dynamic))
        storage = slot.storage.root
        if slot.is_view or storage.kind == "input":
            return tensor
        if storage.kind == "constant":
            self.file.contents.constants.append(as_bytes(storage.constant))
            tensor.data = len(self.file.contents.constants)
            return tensor
        arena, start = schema.WORK_ARENA, storage.offset
        if storage.state:
            arena, start = schema.STATE_ARENA, self.file.state_offsets[storage.state]
        high, low = divmod(start + slot.offset, 2**32)
        tensor.allocation = schema.Allocation(arena, low, high)
        return tensor

    def _declare(self, state: State) -> None:
        """Add a tensor with a buffer's name and initial value, at the buffer's arena offset."""
        sizes = list(state.initial.shape)
        storage = Storage("state", state.initial.nbytes, state=state)
        tensor = self._tensor(TensorSlot(state.initial.dtype, sizes, tuple(sizes), storage))
        tensor.data = self.file.initial.get(state, 0)
        tensor.extra = schema.TensorExtra(name=state.name)
        self._add(tensor)

    def _instruction(self, instruction: Instruction) -> Any:
        args = [self.index(arg) for arg in instruction.args]
        if instruction.kind == "move":
            return schema.Move(*args)
        if instruction.kind == "jump":
            return schema.JumpFalse(args[0], instruction.target)
        if instruction.kind == "kernel":
            operator = self.operators.setdefault(instruction.target, len(self.operators))
            return schema.KernelCall(operator, args)
        self.delegates.append(self._delegate(instruction.target, len(instruction.fills)))
        return schema.DelegateCall(len(self.delegates) - 1, args)

    def _delegate(self, delegate: Delegate, output_count: int) -> schema.Delegate:
        contents = self.file.contents
        contents.blobs.append(as_bytes(delegate.result.blob))
        for key, data in delegate.result.named_data.items():
            add_named_data(contents, key, as_bytes(data))
        specs = [schema.CompileSpec(spec.key, spec.value) for spec in delegate.spec.compile_specs]
        specs.append(schema.CompileSpec(metadata.OUTPUT_COUNT_KEY, struct.pack("<I", output_count)))
        reference = schema.BlobReference(1, len(contents.blobs) - 1)
        return schema.Delegate(delegate.spec.backend_id, reference, specs)


def _metadata(name: str, method: Method, listing: Listing) -> metadata.Method:
    rules = InputRules(method)
    written = writes(method.graph)
    inputs = [
        metadata.Input(label, rules.min_sizes(node), written=node in written)
        if isinstance(node.meta["val"], torch.Tensor)
        else metadata.Input(label, varies=not isinstance(expression(node.meta["val"]), _FIXED))
        for node, label in rules.inputs.items()
    ]
    for index, order in method.dim_orders.items():
        inputs[index].dim_order = order
    origins = [instruction.source for instruction in listing.instructions]
    results = (x for node in method.graph.output_node().all_input_nodes for x in tensors_of(node))
    least = {expression(size): lower_bound(size) for x in results for size in x.shape}
    for node, described in zip(rules.inputs, inputs, strict=True):
        sizes = map(expression, getattr(node.meta["val"], "shape", ()))
        least |= dict(zip(sizes, described.min_sizes, strict=True))
    outputs = [
        metadata.Input(
            "", [n if type(n) is int else least.get(n, 0) for n in getattr(x, "shape", ())]
        )
        for x in listing.outputs
    ]
    nesting = json.dumps(describe_nesting(method))
    return metadata.Method(name, inputs, compile_guards(rules), origins, nesting, outputs)

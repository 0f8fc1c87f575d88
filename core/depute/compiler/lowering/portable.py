"""Matches each undelegated op to a portable (built-in CPU) kernel, or else decomposes it."""

import enum
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node

from depute import _native
from depute._torch import OpOverload, can_decompose, is_erased, overload_name, schema_of
from depute.compiler.capture.bounds import check_still_dynamic, dynamic_sizes
from depute.compiler.decompositions import quantized
from depute.compiler.decompositions.decomposer import Decomposer
from depute.compiler.decompositions.executorch import WORKAROUNDS
from depute.compiler.diagnostics import describe, refusal, where
from depute.compiler.lowering import executorch
from depute.format import schema
from depute.graph.nodes import (
    NUMBERS,
    Parameter,
    add_constant,
    all_graphs,
    arguments,
    call,
    dtype_name,
    is_operator,
    parameters,
    remove_unused,
    set_arguments,
    split_arguments,
    tensors_of,
    values_of,
)
from depute.graph.sizes import hoist_sizes
from depute.graph.views import RESHAPES
from depute.plugins import Declined
from depute.runtime.kernels import extra_kernels, out_name

aten = torch.ops.aten


class Trait(enum.IntFlag):
    """Properties of a kernel. The values equal those of KernelTrait in kernel.hpp."""

    IN_PLACE = 1
    COMPLEX = 2
    FAST = 4


@dataclass(frozen=True)
class Kernel:
    name: str
    # The op's arguments that the kernel takes, in order. Its outputs follow them.
    parameters: tuple[Parameter, ...]
    traits: Trait


# Arguments that an out variant lacks, because its output tensor implies them.
_IMPLIED = {"dtype", "layout", "device", "pin_memory", "memory_format"}


@functools.cache
def _variants(op: Any) -> list[tuple[str, tuple[Parameter, ...]]]:
    """The possible names of an op's kernel, each with the parameters that it takes."""
    own = {p.name: p for p in parameters(op)}
    namespace, name = schema_of(op).name.split("::")
    if namespace in ("quantized_decomposed", quantized.NAMESPACE):
        # These ops have out variants only once ExecuTorch is imported, so derive the names.
        overload = overload_name(op).replace("tensor", "Tensor")
        return [(out_name(f"quantized_decomposed::{name}.{overload}"), parameters(op))]
    found = []
    for base in (f"{name}_copy", name) if op.is_view else (name,):
        packet = getattr(getattr(torch.ops, namespace), base, None)
        for overload in packet.overloads() if packet else ():
            try:
                all_given = parameters(getattr(packet, overload))
            except RuntimeError:
                continue  # an overload that only TorchScript has
            given = [p for p in all_given if not p.is_out]
            if (
                len(all_given) - len(given) == len(schema_of(op).returns)
                and all(p.name in own and own[p.name].type == p.type for p in given)
                and own.keys() - {p.name for p in given} <= _IMPLIED
            ):
                found.append((f"{namespace}::{base}.{overload}", tuple(own[p.name] for p in given)))
    found.sort(key=lambda variant: -len(variant[1]))
    made_up = f"{'depute' if namespace == 'aten' else namespace}::{name}.{overload_name(op)}"
    if namespace == "aten" or not found:
        found.append((out_name(made_up), parameters(op)))
    return found


class Kernels:
    """The kernels of the target runtime, which is "depute" or "executorch"."""

    def __init__(self, runtime: str) -> None:
        self.for_executorch = runtime == "executorch"
        self.traits: Mapping[str, int] = _native.kernels()
        if self.for_executorch:
            self.traits = {name: self.traits.get(name, 0) for name in executorch.kernel_names()}
        else:
            self.traits |= dict.fromkeys(extra_kernels(), Trait.COMPLEX)

    def find(self, op: Any) -> Kernel | None:
        for name, given in _variants(op):
            if name in self.traits:
                traits = Trait(self.traits[name])
                if self.for_executorch:
                    # Only ExecuTorch's pointwise kernels are known to be safe in place.
                    safe = torch.Tag.pointwise in op.tags
                    traits &= Trait.COMPLEX | (Trait.IN_PLACE if safe else 0)
                return Kernel(name, given, traits)
        return None

    def has(self, op: Any, trait: Trait) -> bool:
        kernel = self.find(op) if isinstance(op, OpOverload) else None
        return kernel is not None and trait in kernel.traits

    def accept(self, node: Node) -> bool | Declined:
        tensors = [t for n in (node, *node.all_input_nodes) for t in tensors_of(n)]
        for tensor in tensors:
            if problem := storage_problem(tensor):
                return Declined(problem)
        if node.target in RESHAPES:
            return True
        op = self._number_overload(node) or node.target
        kernel = self.find(op)
        if kernel is None:
            return Declined(
                f"{'ExecuTorch has' if self.for_executorch else 'there is'} no kernel for it"
            )
        if Trait.COMPLEX not in kernel.traits and any(tensor.is_complex() for tensor in tensors):
            return Declined("its kernel takes no complex tensors")
        given = arguments(node)
        if any(isinstance(value, complex) for value in given.values()):
            return Declined("a file cannot hold a complex number as an argument")
        if kernel.name.startswith("depute::") and has_dropout(given):
            return Declined("its kernel has no dropout")
        if self.for_executorch and (problem := executorch.kernel_problem(node)):
            return Declined(f"ExecuTorch's kernel {problem}")
        if op is not node.target:
            node.target = op
            node.args, node.kwargs = split_arguments(op, given)
        _numbers_to_tensors(node)
        return True

    def _number_overload(self, node: Node) -> Any:
        """If an op was given a number for a Tensor argument, return its Scalar overload, if any.

        Converting the number to a tensor instead could round it.
        """
        numbers = _numbers_for_tensors(node)
        if not numbers:
            return None
        wanted = [
            (p.name, "number" if p.name in numbers else p.type) for p in parameters(node.target)
        ]
        packet = node.target.overloadpacket
        for name in packet.overloads():
            if "Scalar" in name or name == "scalar":
                op = getattr(packet, name)
                if [(p.name, p.type) for p in parameters(op)] == wanted and self.find(op):
                    return op
        return None


def storage_problem(tensor: torch.Tensor) -> str | None:
    if dtype_name(tensor.dtype) not in schema.DTYPES:
        return f"the runtime has no {dtype_name(tensor.dtype)}"
    if tensor.layout != torch.strided:
        return "the runtime has no sparse tensors"
    if tensor.dim() > schema.MAX_RANK:
        return f"a tensor has {tensor.dim()} dims, and the most is {schema.MAX_RANK}"
    return None


def has_dropout(given: dict[str, Any]) -> bool:
    return bool(given.get("dropout_p") or (given.get("train") and given.get("dropout")))


def _numbers_for_tensors(node: Node) -> dict[str, Any]:
    given = arguments(node)
    return {
        p.name: given[p.name]
        for p in parameters(node.target)
        if p.type == "Tensor" and isinstance(values_of(given[p.name]), NUMBERS)
    }


def _numbers_to_tensors(node: Node) -> None:
    tensors = [t for used in node.all_input_nodes for t in tensors_of(used)]
    for name, number in _numbers_for_tensors(node).items():
        value = values_of(number)
        stand_in = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(
            type(value), value
        )
        dtype = torch.result_type(tensors[0] if tensors else stand_in, stand_in)
        if isinstance(number, Node):
            tensor = call(node, aten.scalar_tensor.default, number, dtype=dtype)
        else:
            exact = torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else None)
            tensor = add_constant(node.graph, exact.to(dtype), f"{node.name}_{name}")
        set_arguments(node, **{name: tensor})


def legalize(root: Graph, kernels: Kernels) -> None:
    """Decompose ops until each has a kernel, or raise ExportError for one that cannot be."""
    preferred = WORKAROUNDS if kernels.for_executorch else None
    decomposer = Decomposer(kernels.accept, thorough=True, preferred=preferred)
    varying = dynamic_sizes(root)
    for graph in all_graphs(root):
        quantized.pack_embeddings(graph)
        remove_unused(graph)
        for node in list(graph.nodes):
            if is_erased(node) or not isinstance(node.target, OpOverload):
                continue
            if not is_operator(node):
                # An op that gives a number may be composite too, as `item` is.
                if node.users and can_decompose(node.target) and node.target not in _SIZES:
                    decomposer.replace(node)
                continue
            verdict = kernels.accept(node)
            if not isinstance(verdict, Declined):
                continue
            described = describe(node) + where(node) if varying else ""
            if not decomposer.replace(node):
                raise _no_kernel(node, verdict.reason, decomposer.obstacles, kernels.for_executorch)
            check_still_dynamic(varying, described)
        hoist_sizes(graph)
        remove_unused(graph)


_SIZES = (aten.sym_size.int, aten.sym_numel.default)


def _no_kernel(node: Node, reason: str, obstacles: list[str], for_executorch: bool) -> Exception:
    remedy = "Write this part of the model with other ops, or use a backend that has it"
    if for_executorch:
        remedy = 'Write this part of the model with other ops, or export with runtime="depute"'
    elif getattr(node.target, "namespace", "") not in ("aten", "prims"):
        remedy = (
            f"Before exporting, give it the kernel {_variants(node.target)[0][0]} with "
            "depute.load_kernels or depute.register_kernel"
        )
    return refusal(node, f"{reason} ({obstacles[0]})" if obstacles else reason, remedy)

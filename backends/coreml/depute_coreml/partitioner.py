"""The Core ML partitioner, and the passes that run before lowering."""

import functools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from depute import ExportError
from depute.graph import arguments, constant_of, operators, quantization_of, state_of
from depute.graph.passes import fold_batch_norm
from depute.partitioners import RulePartitioner, RulePreprocess
from depute.plugins import (
    CompileSpec,
    Declined,
    DelegationSpec,
    Partition,
    Partitioner,
    PartitionResult,
    target_runtime,
)
from depute_coreml import mil
from depute_coreml.builder import SIZES_KEY, state_problem
from depute_coreml.palettes import palette_of
from depute_coreml.plugin import COMPUTE_UNITS, DEPUTE_ID, EXECUTORCH_ID
from depute_coreml.rules import rules
from depute_coreml.sizes import Choice, choices_of

_PRECISIONS = {"fp16": "float16", "float16": "float16", "fp32": "float32", "float32": "float32"}
_TARGETS = {
    name.lower(): int(target.name[3:])
    for name, target in mil.ct.target.__members__.items()
    if int(target.name[3:]) in mil.TARGETS
}


def _choose(setting: str, given: Any, known: Mapping[str, Any], shown: Iterable[str]) -> Any:
    """Look up a setting, which the user gives as a string or as a coremltools enum."""
    name = str(getattr(given, "name", given)).lower().removeprefix("torch.")
    if name not in known:
        raise ExportError(f"{setting} is {given!r}; give one of {', '.join(map(repr, shown))}")
    return known[name]


class CoreMLPartitioner(RulePartitioner):
    """Hands Core ML every op that coremltools builds for the deployment target.

    `compute_units` is "all", "cpu_only", "cpu_and_gpu" or "cpu_and_ne". `precision` is "fp16",
    which the Neural Engine needs, or "fp32". `enumerated_shapes` lists, by input name, the only
    shapes that dynamic inputs will have; with several inputs, the lists pair up by position.
    """

    backend_id = EXECUTORCH_ID
    holds_state = mixed_precision = True
    unfused = (torch.ops.aten.scaled_dot_product_attention.default,)
    rules = rules

    def __init__(
        self,
        *,
        compute_units: Any = "all",
        precision: Any = "fp16",
        minimum_deployment_target: Any = "iOS18",
        enumerated_shapes: Mapping[str, Sequence[Sequence[int]]] | None = None,
        only_ops: Iterable[Any] | None = None,
        skip_ops: Iterable[Any] = (),
    ) -> None:
        super().__init__(only_ops=only_ops, skip_ops=skip_ops)
        units = _choose(
            "compute_units", compute_units, {u: u for u in COMPUTE_UNITS}, COMPUTE_UNITS
        )
        precision = _choose("precision", precision, _PRECISIONS, ("fp16", "fp32"))
        names = [name for ios, macos in mil.TARGETS.items() for name in (f"iOS{ios}", macos)]
        self._target = _choose(
            "minimum_deployment_target", minimum_deployment_target, _TARGETS, names
        )
        self._shapes = _checked_shapes(enumerated_shapes or {})
        self.fp16, self.chip = precision == "float16", f"iOS{self._target}"
        # The compile specs use ExecuTorch's keys and values.
        settings = {
            "compute_units": units,
            "min_deployment_target": mil.ct.target[f"iOS{self._target}"].value,
            "model_compute_precision": precision,
            "model_type": "model",
        }
        self.compile_specs = [CompileSpec(key, str(x).encode()) for key, x in settings.items()]

    def variants(self) -> Mapping[str, Callable[[], Partitioner]]:
        older = {f"iOS{ios}": {"minimum_deployment_target": f"iOS{ios}"} for ios in mil.TARGETS}
        del older[f"iOS{self._target}"]
        settings: dict[str, Any] = {"fp32": {"precision": "fp32"}, **older}
        return {name: functools.partial(CoreMLPartitioner, **x) for name, x in settings.items()}

    def supports(self, node: Node) -> bool | Declined:
        verdict = super().supports(node)
        if verdict and node.meta.get("updates_state") and (why := self._cannot_hold(node)):
            return Declined(f"it updates a buffer, and {why}", offer_pieces=False)
        # Accept an op and the dequantize node of its weight only together. If they were split, the
        # dequantized float weight would be passed to Core ML on every call.
        op = next(iter(node.users), node) if _is_quantized_weight(node) else node
        if (verdict or op is not node) and any(map(_is_quantized_weight, op.all_input_nodes)):
            whole = self.rules.quantized_nodes(op, self.compile_specs)
            return Declined(whole.reason, False) if isinstance(whole, Declined) else verdict
        return verdict

    def _cannot_hold(self, node: Node) -> str:
        return state_problem(node, self._target, self.fp16)

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        graph, result = exported_program.graph, super().partition(exported_program)
        choices = choices_of(graph, self._shapes) if self._shapes else []
        partitions, result.partitions = result.partitions, []
        for partition in partitions:
            inputs = _inputs(partition.nodes)
            are_dynamic = (bool(free_symbols(node.meta["val"])) for node in _tensors(inputs))
            several = choices and sum(are_dynamic) > 1
            if several and (why := mil.too_old("more than one enumerated input", 18, self._target)):
                result.declined |= dict.fromkeys(partition.nodes, why)
            else:
                result.partitions.append(self._settled(partition, inputs, choices, result.notes))
        taken = [node for partition in result.partitions for node in partition.nodes]
        if (why := mil.too_old("a palette", 16, self._target)) and _has_palettes(taken):
            result.notes.append(f"coreml: palettized weights are stored in full: {why}")
        return result

    def _settled(
        self, partition: Partition, inputs: list[Node], choices: list[Choice], notes: list[str]
    ) -> Partition:
        """Decide whether Core ML keeps a partition's mutable buffers, and choose its backend id."""
        inside = set(partition.nodes)
        buffers = {x: state for x in inputs if (state := state_of(x)) and inside >= set(x.users)}
        problems = {s.name: why for x, s in buffers.items() if (why := self._cannot_hold(x))}
        for name, why in problems.items():
            notes.append(f'coreml: the runtime keeps the buffer "{name}": {why}')
        holds = bool(buffers) and not problems
        # A partition that passes sizes or int8 tensors to Core ML gets depute's own backend id,
        # since ExecuTorch cannot run it. Intermediate tensors count too, because a partitioner that
        # wraps this class may still split the partition.
        values = [node.meta["val"] for node in (*inputs, *inside) if constant_of(node) is None]
        has_sizes = any(isinstance(x, torch.SymInt) for x in values)
        has_int8 = any(getattr(x, "dtype", None) == torch.int8 for x in values)
        is_ours = target_runtime() == "depute" and (holds or has_sizes or has_int8)
        specs = list(self.compile_specs)
        if choices:
            specs.append(CompileSpec(SIZES_KEY, json.dumps(choices, sort_keys=True).encode()))
        backend_id = DEPUTE_ID if is_ours else EXECUTORCH_ID
        # Leave `unfused` out of the spec. With it, export's accuracy check would tolerate the extra
        # fp16 rounding inside attention. Without it, export moves attention to fp32 if that error
        # is too large.
        spec = DelegationSpec(backend_id, tuple(specs), self.fp16, choices, chip=self.chip)
        return Partition(partition.nodes, spec, holds)


def _checked_shapes(shapes: Any) -> dict[str, list[tuple[int, ...]]]:
    try:
        lists = {
            name: [tuple(map(int, shape)) for shape in listed] for name, listed in shapes.items()
        }
    except (AttributeError, TypeError, ValueError):
        example = {"x": [(1, 64), (1, 128)]}
        raise ExportError(f"enumerated_shapes is {shapes!r}; give one such as {example}") from None
    counts = {len(listed) for listed in lists.values()}
    sizes = [size for listed in lists.values() for shape in listed for size in shape]
    if lists and (len(counts) > 1 or not 2 <= min(counts) <= 128 or min(sizes, default=0) < 1):
        raise ExportError(
            f"enumerated_shapes is {lists}, but each input needs the same number of shapes, from 2 "
            "to 128, and none may be empty"
        )
    return lists


def _inputs(nodes: Sequence[Node]) -> list[Node]:
    inside = set(nodes)
    inside |= {user for node in nodes if not _tensors([node]) for user in node.users}
    used = dict.fromkeys(source for node in nodes for source in node.all_input_nodes)
    return [node for node in used if node not in inside]


def _tensors(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if isinstance(node.meta["val"], torch.Tensor)]


def _is_quantized_weight(node: Node) -> bool:
    return bool(quantization_of(node)) and constant_of(node.args[0]) is not None


def _has_palettes(nodes: Iterable[Node]) -> bool:
    return any(palette_of(constant_of(arguments(node).get("weight"))) is not None for node in nodes)


def _fold_batch_norm(graph: Graph) -> None:
    """Fold batch norms, unless a weight is palettized: folding would add distinct values."""
    if not _has_palettes(operators(graph)):
        fold_batch_norm(graph)


class CoreMLPreprocess(RulePreprocess):
    rules = rules
    passes = (_fold_batch_norm,)

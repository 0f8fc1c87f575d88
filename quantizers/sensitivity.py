"""Measures the accuracy that quantizing each layer costs, and picks the layers to keep in float."""

import copy
import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Interpreter, Node

from depute._torch import pytree
from depute.compiler.ir.interpreter import copies
from depute.graph.nodes import module_of
from depute.graph.quantization import is_conversion, is_dequantize
from depute.quantizers.annotator import ANNOTATION, LAYER
from depute.quantizers.attributes import constant_nodes
from depute.quantizers.calibration import show_progress
from depute.quantizers.correction import EXACT_BIAS
from depute.report import finite_items
from depute.verify import metrics
from depute.verify.ancestry import Ancestry
from depute.verify.loss import Samples
from depute.verify.reference import seeded
from depute.verify.search import fewest_to_keep

_MOST_SHOWN = 20
# Ranking the layers runs the model once per layer, so it uses only this many samples of each set.
_RANKING_SAMPLES = 3


@dataclass(frozen=True)
class Layer:
    """One layer's accuracy. Each figure is an SNR in dB, against the float model."""

    module: str
    op: str
    # The SNR at the model's output, if only this layer is quantized.
    alone_db: float
    # The SNR at the layer's own result, with the noise of all layers before it.
    result_db: float
    is_quantized: bool


@dataclass(frozen=True)
class AccuracyReport:
    """The SNR of the worst output, and the layers, worst first. It prints as a table."""

    snr_db: float
    layers: Sequence[Layer]

    def to_dict(self) -> dict[str, Any]:
        """Return the report as a dict for JSON, in which an infinite SNR is None."""
        return asdict(self, dict_factory=finite_items)

    def __str__(self) -> str:
        kept = sum(not layer.is_quantized for layer in self.layers)
        shown = [x for i, x in enumerate(self.layers) if i < _MOST_SHOWN or not x.is_quantized]
        width = max(len(layer.module) for layer in (*shown, Layer("module", "", 0, 0, True)))
        lines = [
            f"SNR at the output: {self.snr_db:.1f} dB, with {kept} of "
            f"{len(self.layers)} layers kept in floating point",
            f"{'module':<{width}}  output, if alone  own result  op",
            *(
                f"{x.module:<{width}}  {x.alone_db:13.1f} dB  {x.result_db:7.1f} dB  {x.op}"
                + " (kept)" * (not x.is_quantized)
                for x in shown
            ),
        ]
        hidden = len(self.layers) - len(shown)
        return "\n".join(lines + [f"... and {hidden} better layers"] * bool(hidden))


def _layer(node: Node) -> str | None:
    """The name of a node's layer. For a third-party quantizer, each annotated node is a layer."""
    if node.op != "call_function" or is_conversion(node):
        return None
    return node.meta.get(LAYER, node.name if ANNOTATION in node.meta else None)


def _unquantized(node: Node) -> Node:
    while is_dequantize(node) and is_conversion(node.all_input_nodes[0]):
        node = node.all_input_nodes[0].all_input_nodes[0]
    return node


def with_only(graph: Graph, layers: Collection[str]) -> Graph:
    """Return a copy of a converted graph in which only `layers` are still quantized."""
    graph = copy.deepcopy(graph)
    for node in graph.nodes:
        if EXACT_BIAS in node.meta and _layer(node) not in layers:
            with graph.inserting_before(node):
                node.update_arg(2, graph.create_node("get_attr", node.meta[EXACT_BIAS]))
        for used in () if is_conversion(node) else node.all_input_nodes:
            source = _unquantized(used)
            if source is used or _layer(node) in layers:
                continue
            if _layer(source) not in layers:
                node.replace_input_with(used, source)
                continue
            # Keep the Q/DQ pair on the producer's result, but bypass any pair added for this user.
            made = getattr(source.meta.get(ANNOTATION), "output_qspec", None)
            while is_dequantize(used) and (used.args[0].args[0] is not source or not made):
                node.replace_input_with(used, used := used.args[0].args[0])
    for node in reversed(graph.nodes):
        unused = not node.users and (node.op == "get_attr" or not node.is_impure())
        if unused and node.op in ("get_attr", "call_function"):
            graph.erase_node(node)
    return graph


@dataclass(frozen=True)
class Measured:
    # The positions of the outputs that are continuous quantities, for which an SNR is meaningful.
    outputs: list[int]
    # The other outputs are labels, or rows picked by an op such as topk, where a harmless swap
    # would look like noise. `inner` names the nodes that those outputs are computed from. Noise is
    # measured at these nodes instead.
    inner: list[str]


def measured_values(module: GraphModule) -> Measured:
    """Choose where to measure noise. Call this before observers are inserted."""
    graph = module.graph
    ancestry, constants = Ancestry([graph]), constant_nodes(module)

    def is_quantity(node: Any) -> bool:
        value: Any = node.meta.get("val") if isinstance(node, Node) else None
        if not torch.is_tensor(value) or node in ancestry.selected:
            return False
        is_rounded = node in ancestry.rounded and value.dtype != torch.bool
        return bool(value.is_floating_point() or value.is_complex() or is_rounded)

    outputs = pytree.tree_leaves(graph.output_node().args)
    behind = {node for node in outputs if isinstance(node, Node) and not is_quantity(node)}
    for node in reversed(graph.nodes):
        if node in behind and not is_quantity(node):
            behind.update(node.all_input_nodes)
    inner = [n.name for n in graph.nodes if n in behind and is_quantity(n) and n not in constants]
    return Measured([i for i, node in enumerate(outputs) if is_quantity(node)], inner)


class _Recorder(Interpreter):
    def __init__(self, module: GraphModule, graph: Graph, key: Callable[[Node], Any]) -> None:
        super().__init__(module, graph=graph)
        self.key = key
        self.results: dict[str, torch.Tensor] = {}

    def run_node(self, node: Node) -> Any:
        result = super().run_node(node)
        if (name := self.key(node)) and torch.is_tensor(result):
            self.results[name] = result.clone()
        return result


class Sensitivity:
    """Measures variants of a converted model, with different layers quantized.

    The model's weights must still be floats. `reset` restores its mutable buffers after a run.
    In the methods, `kept` names the layers that stay in floating point.
    """

    def __init__(
        self,
        module: GraphModule,
        sets: Sequence[Samples],
        measured: Measured,
        reset: Callable[[], None],
    ) -> None:
        self.module, self.measured, self.reset = module, measured, reset
        self.sets = [samples for samples in sets if samples.are_typical] or list(sets)
        self.layers: dict[str, Node] = {}
        for node in module.graph.nodes:
            if layer := _layer(node):
                self.layers.setdefault(layer, node)
        self._variant = functools.lru_cache(maxsize=2)(self._without)
        self._runs: dict[Any, tuple[list[Any], list[Any]]] = {}
        self._known: dict[Any, float] = {}
        # The user's model gives the expected outputs. Inner values come from the unquantized graph.
        self._expected: dict[int, list[Any]] = {}
        for samples in sets:
            for inputs, outputs in zip(samples.inputs, samples.expected, strict=True):
                unquantized = self._values(inputs, self.layers)[1] if measured.inner else []
                inner = unquantized[len(measured.outputs) :]
                self._expected[id(inputs)] = [outputs[i] for i in measured.outputs] + inner

    def _without(self, kept: frozenset[str]) -> Graph:
        graph = self.module.graph
        return with_only(graph, self.layers.keys() - kept) if kept else graph

    @torch.no_grad()
    def _run(self, graph: Graph, inputs: Any, key: Callable[[Node], Any]) -> tuple[Any, Any]:
        recorder = _Recorder(self.module, graph, key)
        with seeded():
            outputs = recorder.run(*copies(inputs), enable_io_processing=False)
        outputs = copies(pytree.tree_leaves(outputs))
        self.reset()
        return outputs, recorder.results

    def _values(self, inputs: Any, kept: Collection[str]) -> tuple[list[Any], list[Any]]:
        """The outputs, and the values at which noise is measured."""
        key, names = (id(inputs), frozenset(kept)), self.measured.inner
        if key not in self._runs:
            graph = self._variant(key[1])
            outputs, inner = self._run(graph, inputs, lambda node: node.name in names and node.name)
            values = [outputs[i] for i in self.measured.outputs] + [inner[name] for name in names]
            if kept:  # A search makes too many runs to cache them all.
                return outputs, values
            self._runs[key] = outputs, values
        return self._runs[key]

    def outputs_on(self, inputs: Any, kept: Collection[str]) -> list[Any]:
        return self._values(inputs, kept)[0]

    def snr_db_on(self, samples: Samples, kept: Collection[str], most: int | None = None) -> float:
        """The worst output's SNR on the first `most` samples, with `kept` in floating point."""
        key = id(samples), frozenset(kept), most
        if key not in self._known:
            rows = [
                zip(self._values(inputs, kept)[1], self._expected[id(inputs)], strict=True)
                for inputs in samples.inputs[:most]
            ]
            columns = zip(*rows, strict=True)
            self._known[key] = min(map(metrics.snr_db, columns), default=math.inf)
        return self._known[key]

    def snr_db(self, kept: Collection[str], most: int | None = None) -> float:
        return min(self.snr_db_on(samples, kept, most) for samples in self.sets)

    @functools.cached_property
    def alone(self) -> dict[str, float]:
        """For each layer, the output's SNR if only that layer is quantized."""
        found = {}
        for done, layer in enumerate(self.layers, 1):
            found[layer] = self.snr_db(self.layers.keys() - {layer}, _RANKING_SAMPLES)
            show_progress("measuring layers", done, len(self.layers))
        return found

    def fewest_to_keep(self, target_db: float) -> set[str]:
        return fewest_to_keep(self.alone, self.snr_db, target_db)

    def results_db(self, kept: Collection[str], most: int) -> dict[str, float]:
        """For each layer, the lowest SNR of its own result on up to `most` samples."""
        graphs = [self._variant(frozenset(names)) for names in (kept, self.layers)]
        own: dict[str, list[float]] = {layer: [] for layer in self.layers}
        for inputs in self.sets[0].inputs[:most]:
            got, want = (self._run(each, inputs, _layer)[1] for each in graphs)
            for layer in got.keys() & want.keys():
                own[layer].append(metrics.snr_db([(got[layer], want[layer])]))
        return {layer: min(found, default=math.inf) for layer, found in own.items()}

    def report(self, kept: Collection[str]) -> AccuracyReport:
        own = self.results_db(kept, _RANKING_SAMPLES)
        layers = [
            Layer(module_of(node), str(node.target), self.alone[name], own[name], name not in kept)
            for name, node in self.layers.items()
        ]
        return AccuracyReport(self.snr_db(kept), sorted(layers, key=lambda x: x.alone_db))

"""How much each layer's quantization costs, and which layers to leave in floating point."""

import copy
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch.fx import Graph, GraphModule, Interpreter, Node

from depute.errors import ExportError
from depute.graph.nodes import module_of
from depute.graph.quantization import is_conversion, is_dequantize
from depute.quantizers.annotator import ANNOTATION, LAYER
from depute.quantizers.calibration import show_progress
from depute.quantizers.correction import EXACT_BIAS

_MOST_SHOWN = 20


@dataclass(frozen=True)
class Layer:
    """Ratios of signal to noise are in dB, against the model in floating point."""

    module: str
    op: str
    # At the model's output, if only this layer is quantized.
    alone_db: float
    # At the layer's own result, with the noise of all layers before it.
    result_db: float
    is_quantized: bool


@dataclass(frozen=True)
class AccuracyReport:
    """The signal to noise at the worst output, and the layers, worst first. Prints as a table."""

    snr_db: float
    layers: Sequence[Layer]

    def to_dict(self) -> dict[str, Any]:
        """For JSON, which has no infinity: a ratio with no noise is None."""
        return asdict(self, dict_factory=lambda items: {k: _finite(v) for k, v in items})

    def __str__(self) -> str:
        kept = sum(not layer.is_quantized for layer in self.layers)
        shown = [x for i, x in enumerate(self.layers) if i < _MOST_SHOWN or not x.is_quantized]
        width = max(len(layer.module) for layer in (*shown, Layer("module", "", 0, 0, True)))
        lines = [
            f"Signal to noise at the output: {self.snr_db:.1f} dB, with {kept} of "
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


def _finite(value: Any) -> Any:
    return None if value == math.inf else -1000.0 if value == -math.inf else value


def _layer(node: Node) -> str | None:
    """Another quantizer's layers are its annotated nodes."""
    if node.op != "call_function" or is_conversion(node):
        return None
    return node.meta.get(LAYER, node.name if ANNOTATION in node.meta else None)


def _unquantized(node: Node) -> Node:
    while is_dequantize(node) and is_conversion(node.all_input_nodes[0]):
        node = node.all_input_nodes[0].all_input_nodes[0]
    return node


def with_only(graph: Graph, layers: Collection[str]) -> Graph:
    """A copy of a converted graph, in which a value is rounded only for these layers."""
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
            # Keep the producer's rounding, but not one that was made for this user.
            made = getattr(source.meta.get(ANNOTATION), "output_qspec", None)
            while is_dequantize(used) and (used.args[0].args[0] is not source or not made):
                node.replace_input_with(used, used := used.args[0].args[0])
    for node in reversed(graph.nodes):
        unused = not node.users and (node.op == "get_attr" or not node.is_impure())
        if unused and node.op in ("get_attr", "call_function"):
            graph.erase_node(node)
    return graph


class _Recorder(Interpreter):
    def __init__(self, module: GraphModule, graph: Graph, record: bool) -> None:
        super().__init__(module, graph=graph)
        self.record = record
        self.results: dict[str, torch.Tensor] = {}

    def run_node(self, node: Node) -> Any:
        result = super().run_node(node)
        if self.record and (layer := _layer(node)) and torch.is_tensor(result):
            self.results[layer] = result
        return result


class _Noise:
    def __init__(self) -> None:
        self.signal = self.noise = 0.0

    def add(self, got: torch.Tensor, want: torch.Tensor) -> None:
        if got.shape != want.shape:
            self.noise = math.inf
            return
        finite = want.isfinite()
        self.signal += float(want[finite].double().square().sum())
        self.noise += float((got - want)[finite].double().square().sum().nan_to_num(math.inf))

    def db(self) -> float:
        ratio = self.signal / self.noise if self.noise else math.inf
        return 10 * math.log10(ratio) if ratio else -math.inf


class Sensitivity:
    """Runs variants of a converted model whose weights are still floats. `reset` undoes a run."""

    def __init__(self, module: GraphModule, samples: Sequence[Any], reset: Callable[[], None]):
        self.module, self.samples, self.reset = module, samples, reset
        self.layers: dict[str, Node] = {}
        for node in module.graph.nodes:
            if layer := _layer(node):
                self.layers.setdefault(layer, node)
        self.exact = with_only(module.graph, ())
        self.expected = [self._run(self.exact, sample)[0] for sample in samples]
        if not self.expected[0]:
            raise ExportError("the model has no floating-point output to measure noise at")
        self.alone: dict[str, float] = {}
        for done, layer in enumerate(self.layers, 1):
            self.alone[layer] = self.snr_db([layer])
            show_progress("measuring layers", done, len(self.layers))

    @torch.no_grad()
    def _run(self, graph: Graph, sample: Any, record: bool = False) -> tuple[Any, Any]:
        recorder = _Recorder(self.module, graph, record)
        outputs = recorder.run(*copy.deepcopy(sample), enable_io_processing=False)
        floats = [x for x in pytree.tree_leaves(outputs) if torch.is_tensor(x)]
        floats = [x.clone() for x in floats if x.is_floating_point()]
        self.reset()
        return floats, recorder.results

    def snr_db(self, quantized: Collection[str]) -> float:
        graph = with_only(self.module.graph, quantized)
        noises = [_Noise() for _ in self.expected[0]]
        for sample, expected in zip(self.samples, self.expected, strict=True):
            for noise, *pair in zip(noises, self._run(graph, sample)[0], expected, strict=True):
                noise.add(*pair)
        return min(noise.db() for noise in noises)

    def fewest_to_keep(self, target_db: float) -> set[str]:
        """The worst layers, as many as bisection finds needed, less any that can then be spared."""
        order = sorted(self.layers, key=self.alone.__getitem__)
        low, high = 0, len(order)
        while low < high:
            middle = (low + high) // 2 if low else 0
            if self.snr_db(order[middle:]) >= target_db:
                high = middle
            else:
                low = middle + 1
        kept = set(order[:high])
        for layer in reversed(order[: max(high - 1, 0)]):
            if self.alone[layer] >= target_db <= self.snr_db({*self.layers} - kept | {layer}):
                kept.remove(layer)
        return kept

    def report(self, kept: Collection[str]) -> AccuracyReport:
        quantized = [layer for layer in self.layers if layer not in kept]
        graph = with_only(self.module.graph, quantized)
        noises = {layer: _Noise() for layer in self.layers}
        for sample in self.samples:
            got, want = (self._run(g, sample, record=True)[1] for g in (graph, self.exact))
            for layer in got.keys() & want.keys():
                noises[layer].add(got[layer], want[layer])
        layers = [
            Layer(module_of(n), str(n.target), self.alone[x], noises[x].db(), x not in kept)
            for x, n in self.layers.items()
        ]
        return AccuracyReport(self.snr_db(quantized), sorted(layers, key=lambda x: x.alone_db))

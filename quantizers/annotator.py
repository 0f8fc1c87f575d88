"""Marks which tensors to quantize. A backend subclasses TableQuantizer with a table of its ops."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch.fx import Graph, GraphModule, Node

from depute.compiler.capture.aliasing import written_memory
from depute.errors import ExportError
from depute.graph.fusion import clamp_range
from depute.graph.nodes import arguments, base_name, class_name, class_names
from depute.quantizers import batch_norm, observers, rewrites
from depute.quantizers._torchao import (
    FixedQParamsQuantizationSpec,
    QuantizationSpec,
    Quantizer,
    SharedQuantizationSpec,
    annotation,
    is_annotation,
)
from depute.quantizers.attributes import attribute, constant_nodes
from depute.quantizers.joins import UNEVEN, is_join
from depute.quantizers.mutation import remove_in_place_ops
from depute.quantizers.schemes import EMBEDDINGS, SCHEMES, Scheme
from depute.verify.discontinuities import is_layer

ANNOTATION = "quantization_annotation"
# A layer is a group of nodes that are quantized as one unit. Under this `node.meta` key, each of
# them has the name of the group's first node.
LAYER = "quantized_layer"


class Role(enum.Enum):
    """How an op is quantized."""

    # An input, a constant weight and perhaps a bias. A ReLU or a clamp after it is fused.
    WEIGHTED = enum.auto()
    # Each input and the result has its own scale. A ReLU or a clamp after it is fused.
    COMPUTES = enum.auto()
    # The inputs and the result share one scale.
    KEEPS = enum.auto()
    # Like COMPUTES, but constants after the first input stay in floating point.
    NORMALIZES = enum.auto()


@dataclass(frozen=True)
class FixedRange:
    """Like Role.COMPUTES, where hardware fixes the result's range: (0, 1) for a sigmoid."""

    low: float
    high: float


Setting = Scheme | str | None

# Export removes these ops or turns them into views, so every backend supports them.
_RESHAPES = """alias clone contiguous detach dropout flatten reshape squeeze unflatten unsqueeze
view _unsafe_view"""
# A constant of larger magnitude is assumed to be an attention mask, and is not quantized. A scale
# that covered it would leave the op's other operand with no precision.
_LARGEST_CONSTANT = 1e3


class TableQuantizer(Quantizer):
    """A torchao Quantizer driven by a table of ops. The default table suits the portable kernels.

    `scheme` is a Scheme, or a name in `schemes`. `modules` gives other schemes to submodules, by
    name or by class, and `ops` gives them to ops, by names such as "linear". A scheme of None keeps
    a layer in floating point. A module's name has priority over a class, and a class over an op; an
    inner module has priority over an outer one. Set `qat` for use with `prepare_qat_pt2e`.
    """

    # The schemes by name. The first is the default. The embedding schemes are always available too.
    schemes: ClassVar[Mapping[str, Scheme]] = SCHEMES
    # For each role, the names of its ATen ops, with spaces between.
    table: ClassVar[Mapping[Role | FixedRange, str]] = {
        Role.WEIGHTED: "linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d",
        Role.COMPUTES: "add sub mul mean adaptive_avg_pool2d avg_pool2d matmul bmm",
        Role.KEEPS: "cat max_pool2d permute transpose slice select relu hardtanh",
    }
    # Whether to quantize every op in the table. If False, which suits a backend with float kernels,
    # an op with no weight is quantized only if its inputs already are.
    integer_only: ClassVar[bool] = False
    # Whether the backend can still run a layer that is kept in floating point. If it cannot, a
    # model that misses the default minimum SNR is refused, instead of having such layers run on the
    # CPU.
    has_floats: ClassVar[bool] = False

    def __init__(
        self,
        scheme: Setting = "default",
        *,
        modules: Mapping[str | type, Setting] | None = None,
        ops: Mapping[Any, Setting] | None = None,
        qat: bool = False,
    ) -> None:
        super().__init__()
        batch_norm.use_in_torchao()
        self.qat = qat
        self.scheme = self._resolve(scheme)
        self.modules = {key: self._resolve(value) for key, value in (modules or {}).items()}
        self.ops = {_op_name(op): self._resolve(value) for op, value in (ops or {}).items()}
        self.roles = dict.fromkeys(_RESHAPES.split(), Role.KEEPS) | {
            name: role for role, names in self.table.items() for name in names.split()
        }
        for name in (*self.ops, *self.roles):
            if not hasattr(torch.ops.aten, name):
                raise ExportError(f'there is no op named "{name}". Give one such as "linear"')

    def _resolve(self, setting: Setting) -> Scheme | None:
        known = {**self.schemes, **EMBEDDINGS}
        if setting is None or isinstance(setting, Scheme):
            return setting
        if setting != "default" and setting not in known:
            raise ExportError(
                f"{type(self).__name__} has no scheme {setting!r}. It has {', '.join(known)}"
            )
        return known.get(setting) or next(iter(known.values()))

    def scheme_for(self, node: Node) -> Scheme | None:
        """The scheme for a node, or None. Override this to skip nodes that the hardware refuses."""
        stack = list((node.meta.get("nn_module_stack") or {}).values())[::-1]
        names = {key: value for key, value in self.modules.items() if isinstance(key, str)}
        # A class stands for its subclasses too, unless they have settings of their own.
        classes = sorted(
            (k for k in self.modules if isinstance(k, type)), key=lambda k: len(k.mro())
        )
        kinds = {name: self.modules[kind] for kind in classes for name in class_names(kind)}
        inner = stack[0][0].split(".") if stack else []
        paths = [".".join(inner[:end]) for end in range(len(inner), 0, -1)]
        found = [names[path] for path in (*paths, *(path for path, _ in stack)) if path in names]
        found += [kinds[name] for _, kind in stack if (name := class_name(kind)) in kinds]
        return found[0] if found else self.ops.get(_op_name(node.target), self.scheme)

    def transform_for_annotation(self, model: GraphModule) -> GraphModule:
        remove_in_place_ops(model.graph)
        if self.qat:
            batch_norm.simulate_folding(model, self._rounds_weight)
        if "split" in self.roles:
            rewrites.splits_to_slices(model, self._is_static)
        if "batch_norm" in self.roles and not self.qat:
            rewrites.batch_norms_to_convolutions(model, self._is_static)
        model.recompile()
        return model

    def _is_static(self, node: Node) -> bool:
        return bool((scheme := self.scheme_for(node)) and scheme.is_static)

    def _rounds_weight(self, layer: Node) -> bool:
        name, scheme = _op_name(layer.target), self.scheme_for(layer)
        is_covered = scheme is not None and (scheme.only is None or name in scheme.only)
        return is_covered and self.roles.get(name) is Role.WEIGHTED

    def annotate(self, model: GraphModule) -> GraphModule:
        _Annotator(self, model).run()
        return model

    def prepare_obs_or_fq_callback(self, model: GraphModule, observed: Mapping[Any, Any]) -> None:
        """PT2E calls this with the observer of each node, and of each (input, user) edge."""
        outputs, scores = _reaching_outputs(model.graph), _reaching_softmax(model.graph)
        for key, observer in observed.items():
            if isinstance(observer, observers.Activations):
                source, user = key if isinstance(key, tuple) else (key, key)
                observer.is_output |= user in outputs and (source is user or not is_layer(user))
                observer.feeds_softmax |= source in scores

    def validate(self, model: GraphModule) -> None:
        """Do nothing: only the ops in the table are annotated, so the model is always valid."""


def _back_to_layers(graph: Graph, ends: Iterable[Node]) -> set[Node]:
    """These nodes and their ancestors, as far as the nearest matmul or convolution."""
    found = set(ends)
    for node in reversed(graph.nodes):
        if node in found and not is_layer(node):
            found.update(node.all_input_nodes)
    return found


def _reaching_outputs(graph: Graph) -> set[Node]:
    """The nodes whose clipping would clip an output of the model."""
    return _back_to_layers(graph, [graph.output_node()])


def _reaching_softmax(graph: Graph) -> set[Node]:
    """The nodes that feed a softmax. In their values, a large negative number is a mask."""
    ends = [node.args[0] for node in graph.nodes if "softmax" in base_name(node)]
    attention = torch.ops.aten.scaled_dot_product_attention.default
    masks = (arguments(node)["attn_mask"] for node in graph.nodes if node.target is attention)
    return _back_to_layers(graph, [*ends, *filter(None, masks)])


def _op_name(op: Any) -> str:
    name = str(op).removeprefix("aten.")
    return name.partition(".")[0]


def _is_float(node: Any) -> bool:
    value = node.meta.get("val") if isinstance(node, Node) else None
    return isinstance(value, torch.Tensor) and value.dtype == torch.float32


def _spec(observer: Any, dtype: torch.dtype, qscheme: Any, bits: int = 0, **settings: Any) -> Any:
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    if bits:
        # At 8 bits and more, hardware expects a symmetric range, such as -127 to 127.
        high = 2 ** (bits - 1) - 1
        low = -high if bits >= 8 or settings["scheme"].balanced else -high - 1
    axis = settings.get("axis")
    return QuantizationSpec(dtype, observer.with_args(**settings), low, high, qscheme, axis)


class _Annotator:
    def __init__(self, quantizer: TableQuantizer, model: GraphModule) -> None:
        self.quantizer, self.model = quantizer, model
        self.written = written_memory(model.graph)
        self.constants = constant_nodes(model)
        # `uneven` holds the values that mix very different ranges, and so stay in floating point.
        # In QAT no ranges are known yet, so every `cat` or `stack` after the last matmul or
        # convolution is assumed to be uneven, such as one that joins a detector's boxes and scores.
        tail = _reaching_outputs(model.graph) if quantizer.qat else ()
        self.uneven: set[Node] = set()
        for node in model.graph.nodes:
            keeps = quantizer.roles.get(_op_name(node.target)) is Role.KEEPS
            is_uneven = UNEVEN in node.meta or (node in tail and is_join(node))
            if is_uneven or (keeps and not self.uneven.isdisjoint(node.all_input_nodes)):
                self.uneven.add(node)

    def run(self) -> None:
        for node in self.model.graph.nodes:
            if getattr(node.target, "namespace", "") != "aten" or not _is_float(node):
                continue
            name, scheme = _op_name(node.target), self.quantizer.scheme_for(node)
            if _is_annotated(node) or scheme is None or node in self.constants:
                continue
            if scheme.only is not None and name not in scheme.only:
                continue
            if scheme.is_static and not self.uneven.isdisjoint((node, *node.all_input_nodes)):
                continue
            role = self.quantizer.roles.get(name)
            if name == "embedding" and scheme.only and node.args[0] in self.constants:
                self._mark(node, {node.args[0]: self._weights(scheme, 0)}, node.name)
            elif role is Role.WEIGHTED:
                self._weighted(node, scheme)
            elif role and scheme.is_static:
                self._unweighted(node, scheme, role)

    def _activations(self, scheme: Scheme) -> Any:
        settings: Any = {"scheme": scheme, "qat": self.quantizer.qat}
        if scheme.dynamic:
            return _spec(observers.Tokens, torch.int8, torch.per_channel_affine, **settings)
        qscheme = torch.per_tensor_symmetric if scheme.symmetric else torch.per_tensor_affine
        return _spec(observers.Activations, scheme.activations, qscheme, **settings)

    def _weights(self, scheme: Scheme, axis: int) -> Any:
        dtype = torch.int8 if scheme.weight_bits <= 8 else torch.int16
        whole = scheme.granularity == "tensor"
        qscheme = torch.per_tensor_symmetric if whole else torch.per_channel_symmetric
        settings: Any = {"scheme": scheme, "qat": self.quantizer.qat, "axis": axis}
        return _spec(observers.Weights, dtype, qscheme, scheme.weight_bits, **settings)

    def _input(self, source: Node, scheme: Scheme) -> Any:
        made = getattr(source.meta.get(ANNOTATION), "output_qspec", None)
        fixed = isinstance(made, FixedQParamsQuantizationSpec) and made.dtype == scheme.activations
        keeps = fixed and scheme.is_static
        return SharedQuantizationSpec(source) if keeps else self._activations(scheme)

    def _weighted(self, node: Node, scheme: Scheme) -> None:
        x, weight = node.args[:2]
        if weight not in self.constants or not _is_float(weight) or weight.meta["val"].dim() < 2:
            return
        if scheme.activations and (
            x in self.written or (scheme.is_static and node in self.written)
        ):
            return
        inputs = {x: self._input(x, scheme)} if scheme.activations else {}
        inputs[weight] = self._weights(scheme, int("transpose" in str(node.target)))
        self._mark(node, inputs, node.name)
        if scheme.is_static:
            self._mark_result(node, self._activations(scheme), fuses=True)

    def _unweighted(self, node: Node, scheme: Scheme, role: Role | FixedRange) -> None:
        tensors = [n for n in node.all_input_nodes if torch.is_tensor(n.meta.get("val"))]
        floats = [n for n in tensors if _is_float(n)]
        if role is Role.NORMALIZES:
            floats = tensors = [n for n in floats if n not in self.constants]
        by_keyword: list[Node] = []
        torch.fx.node.map_arg(node.kwargs, by_keyword.append)
        if not floats or by_keyword or not self.written.isdisjoint((node, *floats)):
            return
        # Leave the arithmetic that builds an attention mask in floating point. Its rounding error,
        # multiplied by a number such as -10000, would swamp the attention scores.
        if self.quantizer.has_floats and _computes_a_mask(node):
            return
        if not self.quantizer.integer_only:
            has_number = _op_name(node.target) in _BINARY and not isinstance(node.args[1], Node)
            if has_number or floats != tensors or not all(map(self._is_quantized, floats)):
                return
        if role is Role.KEEPS:
            first, *others = floats
            spec = self._activations(scheme) if others else self._input(first, scheme)
            shared = SharedQuantizationSpec((first, node))
            layer = node.name if others else first.meta.get(LAYER, node.name)
            self._mark(node, {first: spec, **dict.fromkeys(others, shared)}, layer)
            self._mark_result(node, shared, fuses=False)
            return
        self._mark(node, {source: self._input(source, scheme) for source in floats}, node.name)
        result = self._activations(scheme)
        if isinstance(role, FixedRange):
            low, high = result.quant_min, result.quant_max
            scale = (role.high - role.low) / (high - low + 1)
            zero = low - round(role.low / scale)
            result = FixedQParamsQuantizationSpec(
                result.dtype, scale, zero, low, high, torch.per_tensor_affine
            )
        self._mark_result(node, result, fuses=not isinstance(role, FixedRange))

    def _is_quantized(self, source: Node) -> bool:
        if source.op == "get_attr":
            value = attribute(self.model, source)
            return bool(value.numel() and value.abs().max() <= _LARGEST_CONSTANT)
        specs = [getattr(source.meta.get(ANNOTATION), "output_qspec", None)]
        specs += [
            u.meta[ANNOTATION].input_qspec_map.get(source) for u in source.users if _is_annotated(u)
        ]
        return any(
            spec and getattr(spec, "qscheme", None) != torch.per_channel_affine for spec in specs
        )

    def _mark(self, node: Node, inputs: dict[Any, Any], layer: str) -> None:
        node.meta[ANNOTATION] = annotation(inputs)
        node.meta[LAYER] = layer

    def _mark_result(self, node: Node, spec: Any, fuses: bool) -> None:
        # In QAT the batch norm is still in the graph, as part of this layer. Conversion folds it.
        fused = [user for user in node.users if user.target is batch_norm.unscaled_result]
        fused += [next(iter(unscaled.users)) for unscaled in fused]
        last = fused[-1] if fused else node
        if fuses and len(last.users) == 1:
            fused += [user for user in last.users if clamp_range(user) and user not in self.written]
        for user in fused:
            self._mark(user, {}, node.meta[LAYER])
            node = user
        node.meta[ANNOTATION].output_qspec = spec


_BINARY = ("add", "sub", "mul", "div")


def _computes_a_mask(node: Node, depth: int = 4) -> bool:
    """Whether this op multiplies by a huge scalar, or is arithmetic that feeds only such ops."""
    if _op_name(node.target) not in (*_BINARY, "rsub") or not depth:
        return False
    if any(isinstance(x, (int, float)) and abs(x) > _LARGEST_CONSTANT for x in node.args):
        return _op_name(node.target) == "mul"
    return bool(node.users) and all(_computes_a_mask(user, depth - 1) for user in node.users)


def _is_annotated(node: Node) -> bool:
    return is_annotation(node.meta.get(ANNOTATION))

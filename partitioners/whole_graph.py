"""The Partitioner and the Preprocess of a backend whose vendor compiles whole graphs."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.node import map_arg

from depute.compiler.ir.method import form
from depute.compiler.ir.subgraphs import cut
from depute.graph.nodes import constant_of, is_getitem, is_number, is_operator, outputs, tensors_of
from depute.graph.quantization import is_conversion, is_dequantize
from depute.graph.sizes import is_static, upper_bound
from depute.partitioners.selection import SelectivePartitioner
from depute.partitioners.subgraph import Subgraph
from depute.plugins import CompileSpec, Declined, Preprocess, PreprocessResult, Unsupported


class GraphPartitioner(SelectivePartitioner):
    """Takes each op that the vendor's compiler accepts as a graph of one op.

    A subclass sets `backend_id` and overrides `check`. `only_ops` limits the backend to some ops,
    and `skip_ops` excludes some, as in `RulePartitioner`.
    """

    # Whether the compiler supports dynamic shapes. If not, ops with dynamic shapes are declined
    # without a call to `check`.
    dynamic_shapes: bool = False

    def __init__(self, *, only_ops: Iterable[Any] | None = None, skip_ops: Iterable[Any] = ()):
        super().__init__(only_ops=only_ops, skip_ops=skip_ops)
        self._verdicts: dict[str, bool | Declined] = {}

    def check(self, subgraph: Subgraph) -> None:
        """Raise Unsupported, with the reason, unless the compiler takes this subgraph.

        The subgraph holds one op, and the dequantization of that op's weights. The answer is reused
        for ops that differ only in the values of their weights.
        """
        raise NotImplementedError(f"{type(self).__name__} has no check method")

    def supports(self, node: Node) -> bool | Declined:
        if not (allowed := self._allowed(node)):
            return allowed
        if not self.dynamic_shapes and _has_dynamic_sizes(node):
            return Declined("its sizes are dynamic", offer_pieces=False)
        if (key := repr(_signature(node))) not in self._verdicts:
            self._verdicts[key] = self._ask(node)
        return self._verdicts[key]

    def _ask(self, node: Node) -> bool | Declined:
        weights = list(filter(_is_quantized_weight, node.all_input_nodes))
        piece = cut([*weights, node])
        # A weight that other ops use too becomes an output of the subgraph. Drop such outputs.
        results = zip(piece.outputs, outputs(piece.graph), strict=True)
        piece.graph.output_node().args = (tuple(new for old, new in results if old not in weights),)
        try:
            self.check(Subgraph(piece.graph))
        except Unsupported as why:
            # Do not offer the backend the decomposition of a quantize or dequantize. Constant
            # folding would turn a decomposed dequantize of a weight back into a float weight.
            return Declined(str(why), offer_pieces=not is_conversion(node))
        return True


def _has_dynamic_sizes(node: Node) -> bool:
    around = (node, *node.all_input_nodes)
    return any(is_number(n) or not all(map(is_static, tensors_of(n))) for n in around)


def _is_quantized_weight(node: Node) -> bool:
    sources = node.all_input_nodes
    return (
        is_operator(node)
        and is_dequantize(node)
        and all(constant_of(n) is not None for n in sources)
    )


def _signature(node: Node) -> Any:
    """Return a cache key with all that a compiler can know of an op, except its weights' values."""

    def describe(source: Node) -> Any:
        if _is_quantized_weight(source):
            return _signature(source)
        bounds = [list(map(upper_bound, tensor.shape)) for tensor in tensors_of(source)]
        position = node.all_input_nodes.index(source)
        return position, form(source.meta["val"]), bounds, constant_of(source) is not None

    used = sorted(user.args[1] for user in filter(is_getitem, node.users))
    return node.target, map_arg((node.args, node.kwargs), describe), used


class GraphPreprocess(Preprocess):
    """Hands each partition to the vendor's compiler. Override `compile`."""

    def compile(self, subgraph: Subgraph, compile_specs: Sequence[CompileSpec]) -> PreprocessResult:
        """Compile one partition, or raise Unsupported."""
        raise NotImplementedError(f"{type(self).__name__} has no compile method")

    def preprocess(
        self, exported_program: ExportedProgram, compile_specs: Sequence[CompileSpec]
    ) -> PreprocessResult:
        return self.compile(Subgraph(exported_program.graph), compile_specs)

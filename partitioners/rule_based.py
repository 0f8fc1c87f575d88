"""The Partitioner and the Preprocess of a backend that lowers each op with a rule function."""

from collections.abc import Sequence

from torch.export import ExportedProgram
from torch.fx import Node

from depute.graph import operators
from depute.graph.quantization import is_conversion, ops_around
from depute.partitioners.rules import RuleTable
from depute.partitioners.selection import SelectivePartitioner
from depute.plugins import CompileSpec, Declined, PartitionResult, Preprocess, PreprocessResult


class RulePartitioner(SelectivePartitioner):
    """Takes the nodes whose rules accept them. A subclass sets `backend_id` and `rules`.

    `only_ops` limits the backend to some ops, and `skip_ops` excludes some. An op is an overload, a
    packet such as `torch.ops.aten.add`, or a name such as "aten.add.Tensor" or "add".
    """

    rules: RuleTable

    def supports(self, node: Node) -> bool | Declined:
        matches = {
            op: self.rules.quantized_nodes(op, self.compile_specs) if self._allowed(op) else ()
            for op in ops_around(node)
        }
        if any(isinstance(match, tuple) and node in match for match in matches.values()):
            return True
        verdict = self._allowed(node) and self.rules.supports(node, self.compile_specs)
        if verdict or not self._allowed(node):
            return verdict
        if isinstance(refused := matches[node], Declined):
            verdict = refused
        elif is_conversion(node) and isinstance(verdict, Declined):
            # Do not offer the backend this op's decomposition. Constant folding would turn a
            # decomposed dequantize of a weight back into a float weight.
            verdict = Declined(verdict.reason, offer_pieces=False)
        nearby = [other for other in self.rules.chain_from(node) if self._allowed(other)]
        return any(node in m for m in self.rules.matches(nearby, self.compile_specs)) or verdict

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        graph = exported_program.graph
        verdicts = {node: self.supports(node) for node in operators(graph)}
        accepted = [node for node, verdict in verdicts.items() if verdict]
        chains = self.rules.matches(accepted, self.compile_specs)
        leaders = {node: chain[-1] for chain in chains for node in chain[:-1]}
        return self.group(graph, verdicts, leaders)


class RulePreprocess(Preprocess):
    """Lowers partitions with the rules. A subclass sets `rules`."""

    rules: RuleTable

    def preprocess(
        self, exported_program: ExportedProgram, compile_specs: Sequence[CompileSpec]
    ) -> PreprocessResult:
        return self.rules.lower(exported_program, compile_specs)

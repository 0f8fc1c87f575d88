"""Lowers partitions to ONNX, and compiles them to QNN context binaries."""

import dataclasses
import platform
from collections import defaultdict
from collections.abc import Mapping, Sequence

import onnx
from torch.export import ExportedProgram

from depute import ExportError
from depute.graph import constant_of
from depute.graph.passes import fold_batch_norm
from depute.partitioners import RulePreprocess
from depute.plugins import CompileSpec, PreprocessResult, Unsupported, readable_size
from depute_qualcomm import compiler
from depute_qualcomm.blob import Blob, parse, with_context, with_shared_weights
from depute_qualcomm.chips import find_chip
from depute_qualcomm.rules import rules
from depute_qualcomm.wrapping import WRAPPED, unwrap

# By default, partitions are precompiled unless that duplicates more weight bytes than this.
_MOST_REPEATED = 32 << 20


class QnnPreprocess(RulePreprocess):
    rules = rules
    passes = (fold_batch_norm,)

    def preprocess(
        self, exported_program: ExportedProgram, compile_specs: Sequence[CompileSpec]
    ) -> PreprocessResult:
        if WRAPPED in compile_specs:
            return unwrap(exported_program)
        return super().preprocess(exported_program, compile_specs)

    def preprocess_all(
        self,
        exported_programs: Mapping[str, Sequence[ExportedProgram]],
        compile_specs: Mapping[str, Sequence[Sequence[CompileSpec]]],
    ) -> dict[str, list[PreprocessResult]]:
        given = [specs for of_method in compile_specs.values() for specs in of_method]
        keys = {spec.key for specs in given for spec in specs}
        if len(given) > 1 and "share_weights" not in keys:
            return self._as_graphs(exported_programs, compile_specs, keys)
        results = super().preprocess_all(exported_programs, compile_specs)
        alike = defaultdict(list)
        for method, of_method in results.items():
            for result, specs in zip(of_method, compile_specs[method], strict=True):
                alike[tuple(specs)].append(result)
        alike.pop((WRAPPED,), None)
        for specs, group in alike.items():
            flags = {spec.key for spec in specs}
            for together in [group] if "share_weights" in flags else ([one] for one in group):
                _compile(together, "precompile" in flags, "draw" in flags)
        return results

    def _as_graphs(
        self,
        programs: Mapping[str, Sequence[ExportedProgram]],
        compile_specs: Mapping[str, Sequence[Sequence[CompileSpec]]],
        keys: set[str],
    ) -> dict[str, list[PreprocessResult]]:
        """Store uncompiled ONNX graphs that share weights, which context binaries would duplicate.

        If sharing is not wanted, this raises Unsupported, and each partition is then lowered alone.
        """
        repeated = _repeated_bytes([program for listed in programs.values() for program in listed])
        least = _MOST_REPEATED if "precompile" in keys else 0
        if repeated <= least or keys & {"always_precompile", "draw", WRAPPED.key}:
            raise Unsupported("each partition is compiled separately")
        results = super().preprocess_all(programs, compile_specs)
        listed = [result for of_method in results.values() for result in of_method]
        for result in listed:
            shared = with_shared_weights(parse(result.blob))
            result.blob, result.named_data = shared.blob, shared.named_data
        if "precompile" in keys:
            listed[0].notes = [
                f"qualcomm: context binaries would repeat {readable_size(repeated)} of weights, so "
                "the file holds graphs that the device compiles at load. For one context binary, "
                "give QnnPartitioner(share_weights=True)"
            ]
        return results


def _repeated_bytes(programs: Sequence[ExportedProgram]) -> int:
    """Count the bytes that would be saved if the partitions stored each weight only once."""
    weights = [
        (weight.data_ptr(), weight.nbytes)
        for program in programs
        for weight in map(constant_of, program.graph.find_nodes(op="placeholder"))
        if weight is not None
    ]
    return sum(size for _, size in weights) - sum(size for _, size in set(weights))


def _renamed(blob: Blob, prefix: str) -> Blob:
    """Prefix every name in a graph, since the graphs of one context must not share names."""
    model = onnx.compose.add_prefix(onnx.load_from_string(blob.graph), prefix, inplace=True)
    inputs, outputs = (
        [dataclasses.replace(port, name=prefix + port.name) for port in ports]
        for ports in (blob.inputs, blob.outputs)
    )
    graph = model.SerializeToString()
    return dataclasses.replace(blob, graph=graph, inputs=inputs, outputs=outputs)


def _compile(results: list[PreprocessResult], precompile: bool, draw: bool) -> None:
    """Store context binaries in the results. Without `precompile`, compile only to find errors."""
    blobs = [parse(result.blob) for result in results]
    if not (precompile or draw or (compiler.is_installed() and platform.machine() == "x86_64")):
        return
    if len(blobs) > 1:
        blobs = [_renamed(blob, f"graph{index}_") for index, blob in enumerate(blobs)]
    try:
        made = compiler.compile_graphs([b.graph for b in blobs], find_chip(blobs[0].soc), draw)
    except Unsupported as why:
        if len(blobs) == 1:
            raise
        raise ExportError(f"share_weights fails, and Qualcomm's compiler says: {why}") from None
    graphs = zip(results, blobs, made.graph_names, made.drawings, strict=True)
    for result, blob, name, drawing in graphs:
        blob = dataclasses.replace(blob, drawing=drawing, graph_count=len(blobs))
        result.blob = bytes(blob)
        if precompile:
            filled = with_context(blob, made.context, name, shared=len(results) > 1)
            result.blob, result.named_data = filled.blob, filled.named_data

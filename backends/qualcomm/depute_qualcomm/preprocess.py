"""Turns partitions into blobs."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence

from torch.export import ExportedProgram

from depute.graph.passes import fold_batch_norm
from depute.partitioners import RulePreprocess
from depute.plugins import CompileSpec, PreprocessResult
from depute_qualcomm import compiler
from depute_qualcomm.blob import parse, with_context
from depute_qualcomm.chips import find_chip
from depute_qualcomm.rules import rules
from depute_qualcomm.wrapping import WRAPPED, unwrap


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
        results = super().preprocess_all(exported_programs, compile_specs)
        alike = defaultdict(list)
        for method, own in results.items():
            for result, specs in zip(own, compile_specs[method], strict=True):
                alike[tuple(specs)].append(result)
        alike.pop((WRAPPED,), None)
        for specs, group in alike.items():
            flags = {spec.key for spec in specs}
            for together in [group] if "share_weights" in flags else ([one] for one in group):
                _compile(together, "precompile" in flags, "draw" in flags)
        return results


def _compile(results: list[PreprocessResult], precompile: bool, draw: bool) -> None:
    """A graph for the device is compiled too where that can be done, to be sure that it will."""
    blobs = [parse(result.blob) for result in results]
    if not (precompile or draw or compiler.is_installed()):
        return
    made = compiler.compile_graphs([blob.graph for blob in blobs], find_chip(blobs[0].soc), draw)
    for result, blob, name, drawing in zip(
        results, blobs, made.graph_names, made.drawings, strict=True
    ):
        blob = dataclasses.replace(blob, drawing=drawing)
        result.blob = bytes(blob)
        if precompile:
            filled = with_context(blob, made.context, name, shared=len(results) > 1)
            result.blob, result.named_data = filled.blob, filled.named_data

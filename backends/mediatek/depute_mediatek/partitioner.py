"""The export half of the backend."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Graph, Node

from depute import ExportError
from depute.graph import is_dequantize, is_quantize, only_reshapes
from depute.graph.passes import fold_batch_norm, fuse_activations
from depute.partitioners import RulePartitioner, RulePreprocess
from depute.plugins import (
    CompileSpec,
    Declined,
    PartitionResult,
    PreprocessResult,
    target_runtime,
)
from depute_mediatek import blob, sdk
from depute_mediatek.plugin import DLA_ID, TFLITE_IDS
from depute_mediatek.rules import FUSING_OPS, rules

# ExecuTorch's name for the chip's spec. The others are set only for a DLA.
_PLATFORM, _FLAGS, _TIMEOUT, _ALONE = "platform-config", "ncc-flags", "ncc-timeout", "dla-alone"


class NeuroPilotPartitioner(RulePartitioner):
    """Hands the NPU of one chip every op that it runs, or those `only_ops` and `skip_ops` allow.

    `dla` says whether to compile with the NeuroPilot SDK; by default, if it is installed. Its
    compiler gets `flags` after ours, and `timeout` seconds for each partition. The file keeps the
    TFLite beside the DLA, for depute's runtime and its check, unless `keep_tflite` is False.
    """

    rules = rules

    def __init__(
        self,
        platform: str = "mt6991",
        *,
        dla: bool | None = None,
        flags: Sequence[str] = (),
        timeout: float = 600,
        keep_tflite: bool = True,
        only_ops: Iterable[Any] | None = None,
        skip_ops: Iterable[Any] = (),
    ) -> None:
        super().__init__(only_ops=only_ops, skip_ops=skip_ops)
        chip = str(platform).lower()
        if chip not in TFLITE_IDS:
            raise ExportError(f"the platform {platform!r} is unknown. Give {', '.join(TFLITE_IDS)}")
        if isinstance(flags, str) or not all(isinstance(flag, str) for flag in flags):
            raise ExportError(f'flags is {flags!r}. Give a list of strings, such as ["--opt=2"]')
        if not 0 < timeout < math.inf:
            raise ExportError(f"timeout is {timeout}. Give a number of seconds above 0")
        compiles = dla is not False and sdk.find_compiler() is not None
        if dla and not compiles:
            raise ExportError(f"dla=True needs the NeuroPilot SDK. {sdk.REMEDY}")
        if not keep_tflite and not compiles:
            raise ExportError("keep_tflite=False needs a DLA to run in its place. Give dla=True")
        specs = {_PLATFORM: chip}
        self.backend_id = TFLITE_IDS[chip]
        if compiles:
            self.backend_id = DLA_ID
            specs |= {_FLAGS: "\0".join(flags), _TIMEOUT: str(float(timeout))}
            specs |= {} if keep_tflite else {_ALONE: "1"}
        self.compile_specs = [CompileSpec(key, value.encode()) for key, value in specs.items()]

    def group(
        self,
        graph: Graph,
        verdicts: Mapping[Node, bool | Declined],
        leaders: Mapping[Node, Node] | None = None,
    ) -> PartitionResult:
        if target_runtime() == "executorch" and self.backend_id != DLA_ID:
            raise ExportError(
                "ExecuTorch's MediaTek backend runs only a DLA, which takes the NeuroPilot SDK. "
                f"{sdk.REMEDY}, and do not give dla=False"
            )
        # The next backend can run a declined op on integers only if it gets the conversions too.
        kept = dict(verdicts)
        for op in (node for node, verdict in verdicts.items() if not verdict):
            around = [*filter(is_dequantize, op.all_input_nodes), *filter(is_quantize, op.users)]
            for node in around:
                if kept.get(node) and node not in (leaders or ()):
                    kept[node] = Declined("it converts for an op that was declined")
        result = super().group(graph, kept, leaders)
        for partition in list(result.partitions):
            work = [n for n in partition.nodes if not (is_quantize(n) or is_dequantize(n))]
            if len(partition.nodes) < len(verdicts) and only_reshapes(work):
                result.partitions.remove(partition)
                result.declined |= dict.fromkeys(partition.nodes, "it only converts or reshapes")
        return result


class NeuroPilotPreprocess(RulePreprocess):
    rules = rules
    passes = (fold_batch_norm, functools.partial(fuse_activations, ops=FUSING_OPS))

    def preprocess(
        self, exported_program: ExportedProgram, compile_specs: Sequence[CompileSpec]
    ) -> PreprocessResult:
        model = super().preprocess(exported_program, compile_specs).blob
        specs = {spec.key: spec.value.decode() for spec in compile_specs}
        if _TIMEOUT not in specs:
            return blob.with_tflite(model)
        flags = [f"--{_PLATFORM}={specs[_PLATFORM]}", "--relax-fp32", "--opt=3"]
        flags += filter(None, specs[_FLAGS].split("\0"))
        dla = sdk.compile_dla(model, flags, float(specs[_TIMEOUT]))
        signature = exported_program.graph_signature
        counts = len(signature.user_inputs), len(signature.user_outputs)
        return blob.with_dla(dla, None if _ALONE in specs else model, *counts)

"""The MediaTek partitioner, and the passes that run before lowering."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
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
    Partitioner,
    PartitionResult,
    PreprocessResult,
    target_runtime,
)
from depute_mediatek import blob, sdk
from depute_mediatek.plugin import DEFAULT_PLATFORM, DLA_ID, TFLITE_IDS
from depute_mediatek.rules import rules
from depute_mediatek.rules.table import aten

# The compile specs' keys. The first is ExecuTorch's. The others are set only when compiling a DLA,
# the NPU's binary format.
_PLATFORM, _FLAGS, _TIMEOUT, _ALONE = "platform-config", "ncc-flags", "ncc-timeout", "dla-alone"


# The ops whose TFLite operators can apply a fused ReLU.
_FUSING_OPS = {
    *(op for x in (aten.add, aten.sub, aten.mul, aten.div) for op in (x.Tensor, x.Scalar)),
    *(op for x in (aten.conv1d, aten.conv2d) for op in (x.default, x.padding)),
    *(x.default for x in (aten.convolution, aten.linear, aten.addmm, aten.baddbmm)),
}


class NeuroPilotPartitioner(RulePartitioner):
    """Hands the NPU of the chip `platform` every op that it supports.

    `dla` says whether to compile a DLA, the NPU's binary format, with the NeuroPilot SDK. The
    default is to do so if the SDK is installed. The SDK's compiler gets `flags` after depute's own
    flags, and may take `timeout` seconds for each partition. Unless `keep_tflite` is False, the
    file also keeps the TFLite model, which depute's runtime and its accuracy check need.
    """

    rules = rules
    fp16 = finite_only = True
    unfused = True

    def __init__(
        self,
        platform: str = DEFAULT_PLATFORM,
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
        self.backend_id, self.chip = TFLITE_IDS[chip], chip
        if compiles:
            self.backend_id = DLA_ID
            specs |= {_FLAGS: "\0".join(flags), _TIMEOUT: str(float(timeout))}
            specs |= {} if keep_tflite else {_ALONE: "1"}
        self.compile_specs = [CompileSpec(key, value.encode()) for key, value in specs.items()]

    def variants(self) -> Mapping[str, Callable[[], Partitioner]]:
        others = (chip for chip in TFLITE_IDS if chip != self.chip)
        return {chip: functools.partial(NeuroPilotPartitioner, chip) for chip in others}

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
        # Also decline a declined op's (de)quantize nodes, so the next backend can run it quantized.
        kept = dict(verdicts)
        for op in (node for node, verdict in verdicts.items() if not verdict):
            around = [*filter(is_dequantize, op.all_input_nodes), *filter(is_quantize, op.users)]
            for node in around:
                if kept.get(node) and node not in (leaders or ()):
                    kept[node] = Declined("it converts for an op that was declined")
        result = super().group(graph, kept, leaders)
        for partition in list(result.partitions):
            edges = _edge_conversions(partition.nodes)
            result.declined |= dict.fromkeys(edges, "the NPU would round its floats to fp16")
            partition.nodes = [node for node in partition.nodes if node not in edges]
            work = [n for n in partition.nodes if not (is_quantize(n) or is_dequantize(n))]
            if len(partition.nodes) < len(verdicts) and only_reshapes(work):
                result.partitions.remove(partition)
                result.declined |= dict.fromkeys(partition.nodes, "it only converts or reshapes")
        return result


def _edge_conversions(nodes: Sequence[Node]) -> set[Node]:
    """Return the ops that quantize a partition's inputs or dequantize its outputs.

    These are left to the CPU, which converts exactly. The NPU's floats are fp16, which would keep
    only 11 bits of a 16-bit activation.
    """
    inside = set(nodes)
    entering = {node for node in nodes if is_quantize(node) and node.args[0] not in inside}
    return entering | {n for n in nodes if is_dequantize(n) and inside.isdisjoint(n.users)}


class NeuroPilotPreprocess(RulePreprocess):
    rules = rules
    passes = (fold_batch_norm, functools.partial(fuse_activations, ops=_FUSING_OPS))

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

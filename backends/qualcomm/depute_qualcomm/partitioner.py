"""The partitioner for the HTP, Qualcomm's NPU."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch.export import ExportedProgram

from depute import ExportError
from depute.graph import quantization_of
from depute.partitioners import RulePartitioner
from depute.plugins import CompileSpec, Partitioner, PartitionResult
from depute_qualcomm.chips import CHIPS, DEFAULT_SOC, find_chip
from depute_qualcomm.plugin import BACKEND_ID
from depute_qualcomm.rules import rules
from depute_qualcomm.sharding import shard


class QnnPartitioner(RulePartitioner):
    """Delegates every op that compiles for the HTP of the chip `soc`. Unquantized ops run in fp16.

    With `precompile=True`, the model file holds QNN context binaries, which are compiled graphs
    with their weights. With `precompile=False`, it holds ONNX graphs that the device compiles at
    load time. The default is to precompile, unless the binaries would duplicate over 32 MiB of
    weights, as a language model's two methods would.

    `shards` splits each partition into that many smaller ones. With `share_weights`, all partitions
    go into one context binary, which stores equal weights once. `draw` keeps a drawing of each QNN
    graph.
    """

    backend_id = BACKEND_ID
    rules = rules
    fp16 = finite_only = True

    def __init__(
        self,
        soc: str = DEFAULT_SOC,
        *,
        precompile: bool | None = None,
        shards: int = 1,
        share_weights: bool = False,
        draw: bool = False,
        only_ops: Iterable[Any] | None = None,
        skip_ops: Iterable[Any] = (),
    ) -> None:
        super().__init__(only_ops=only_ops, skip_ops=skip_ops)
        if not isinstance(shards, int) or shards < 1:
            raise ExportError(f"shards is {shards!r}; it must be a whole number from 1")
        if share_weights and (shards > 1 or precompile is False):
            raise ExportError(
                "share_weights makes one context binary of the whole file, so it needs "
                "precompile=True and shards=1"
            )
        self._shards, self.chip = shards, find_chip(soc).name
        flags = {"precompile": precompile is not False, "always_precompile": precompile}
        flags |= {"share_weights": share_weights, "draw": draw}
        self.compile_specs = (
            CompileSpec("soc", self.chip.encode()),
            *(CompileSpec(key, b"1") for key, wanted in flags.items() if wanted),
        )

    def variants(self) -> Mapping[str, Callable[[], Partitioner]]:
        others = (chip.name for chip in CHIPS if chip.name != self.chip)
        return {soc: functools.partial(QnnPartitioner, soc) for soc in others}

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        result = super().partition(exported_program)
        for idle in [part for part in result.partitions if all(map(quantization_of, part.nodes))]:
            result.partitions.remove(idle)
            result.declined |= dict.fromkeys(idle.nodes, "it only converts for ops on the CPU")
        if self._shards > 1:
            result.partitions = [
                dataclasses.replace(whole, nodes=nodes)
                for whole in result.partitions
                for nodes in shard(
                    whole.nodes, rules.matches(whole.nodes, self.compile_specs), self._shards
                )
            ]
        return result

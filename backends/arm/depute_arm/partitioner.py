"""The partitioners for TOSA and for Ethos-U, and the passes that run before lowering."""

import functools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from depute import ExportError
from depute.graph import base_name, quantization_of
from depute.graph.passes import fold_batch_norm
from depute.partitioners import RulePartitioner, RulePreprocess
from depute.plugins import Declined, Partitioner, PartitionResult, Unsupported
from depute_arm import tosa
from depute_arm.exactness import exposing_op
from depute_arm.plugin import ETHOS_U_ID, TOSA_ID
from depute_arm.rules import rules
from depute_arm.targets import ETHOS_U, EVERYTHING, QUANTIZE_FIRST, Target, features_of
from depute_arm.vela import CHIPS, Vela

AnyPath = str | os.PathLike[str]


class _ArmPartitioner(RulePartitioner):
    rules = rules

    def __init__(self, target: Target, only_ops: Any, skip_ops: Any) -> None:
        super().__init__(only_ops=only_ops, skip_ops=skip_ops)
        self._target, self.chip = target, target.name
        self.compile_specs = (target,)

    def variants(self) -> Mapping[str, Callable[[], Partitioner]]:
        chips = {chip: functools.partial(EthosUPartitioner, chip) for chip in CHIPS}
        return {"TOSA-1.0+INT": functools.partial(TosaPartitioner, "TOSA-1.0+INT"), **chips}

    def supports(self, node: Node) -> bool | Declined:
        verdict = super().supports(node)
        if verdict and (user := exposing_op(node)):
            reason = (
                f"TOSA's result may be off in the last bit, and {base_name(user)} depends on it"
            )
            return Declined(reason, offer_pieces=False)
        return verdict

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        result = super().partition(exported_program)
        floats = any(QUANTIZE_FIRST in reason for reason in result.declined.values())
        if floats and not any(map(quantization_of, exported_program.graph.nodes)):
            note = f"{self._target.name} has only integers, but the model is in floating point. "
            result.notes.append(note + QUANTIZE_FIRST)
            warnings.warn(result.notes[-1], stacklevel=1)
        return result


class TosaPartitioner(_ArmPartitioner):
    """Lowers to TOSA the ops that a specification, such as "TOSA-1.0+INT+int16", allows.

    If the folder `intermediates` is given, each partition's graph is also saved there.
    """

    backend_id = TOSA_ID

    def __init__(
        self,
        specification: str = EVERYTHING,
        *,
        intermediates: AnyPath | None = None,
        only_ops: Iterable[Any] | None = None,
        skip_ops: Iterable[Any] = (),
    ) -> None:
        features = features_of(specification)
        name = "+".join(["TOSA-1.0", *features]).encode()
        target = Target("tosa_spec", name, features, _path(intermediates))
        super().__init__(target, only_ops, skip_ops)


class EthosUPartitioner(_ArmPartitioner):
    """Delegates the quantized ops that Arm's Vela compiles for a chip, such as "ethos-u55-128".

    `system_config` and `memory_mode` name sections of Vela's configuration file `config`, which
    defaults to Arm's vela.ini. With `host_copy`, the exported file also holds the TOSA graph, so it
    can run on a computer. Without it the file is smaller, but runs only on an NPU.
    """

    backend_id = ETHOS_U_ID

    def __init__(
        self,
        chip: str = "ethos-u55-128",
        *,
        system_config: str | None = None,
        memory_mode: str | None = None,
        config: AnyPath | None = None,
        optimize: str = "performance",
        arena_cache_size: int | None = None,
        host_copy: bool = True,
        intermediates: AnyPath | None = None,
        only_ops: Iterable[Any] | None = None,
        skip_ops: Iterable[Any] = (),
    ) -> None:
        settings = system_config, memory_mode, _path(config), optimize, arena_cache_size
        vela = Vela.configured(chip, *settings)
        try:
            # Test the settings on an empty graph. Otherwise bad settings would only show later, as
            # every op being unsupported.
            vela.require(tosa.serialize(*[[tosa.Tensor("", "int8", (1,))]] * 2))
        except Unsupported as why:
            named = f"{vela.system_config} and {vela.memory_mode}"
            raise ExportError(f"the settings {named} do not work. {why}") from None
        features, folder = features_of(ETHOS_U), _path(intermediates)
        target = Target("target", vela.chip.encode(), features, folder, vela, host_copy)
        super().__init__(target, only_ops, skip_ops)


def partitioner_for(target: str = EVERYTHING, **settings: Any) -> Partitioner:
    """Make the partitioner for a TOSA specification or an Ethos-U chip."""
    if not target.lower().startswith("tosa"):
        return EthosUPartitioner(target, **settings)
    if unused := sorted(settings.keys() - {"intermediates"}):
        raise ExportError(f"{unused[0]} needs an Ethos-U as the target, such as ethos-u55-128")
    return TosaPartitioner(target, **settings)


def _path(given: AnyPath | None) -> Path | None:
    return None if given is None else Path(given).absolute()


class ArmPreprocess(RulePreprocess):
    rules = rules
    passes = (fold_batch_norm,)

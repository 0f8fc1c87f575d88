"""The Cadence partitioner, which chooses the int8 ops, and the class that compiles them."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from torch.fx import Node

from depute import ExportError
from depute.graph import op_name, quantization_of
from depute.partitioners import RulePartitioner, RulePreprocess
from depute.plugins import CompileSpec, Declined
from depute_cadence.blob import MAX_BANKS
from depute_cadence.fixed_point import NEEDS_INT8
from depute_cadence.plugin import BACKEND_ID
from depute_cadence.rules import rules


class CadencePartitioner(RulePartitioner):
    """Hands int8 ops to the Cadence kernels.

    `banks` gives the bytes of each bank of memory, fastest first, with None for no limit.
    `count_instructions` runs each partition on qemu-xtensa, and adds the number of executed
    machine instructions to the export report.
    """

    backend_id = BACKEND_ID
    rules = rules

    def __init__(
        self,
        *,
        banks: Mapping[str, int | None] | None = None,
        count_instructions: bool = False,
        only_ops: Iterable[Any] | None = None,
        skip_ops: Iterable[Any] = (),
    ) -> None:
        super().__init__(only_ops=only_ops, skip_ops=skip_ops)
        banks = {"dram": None} if banks is None else banks
        if not _are_valid(banks):
            raise ExportError(
                f"banks is {banks!r}. Give 1 to {MAX_BANKS} names, of up to 11 letters, digits or "
                'underscores, each with its bytes or None, such as {"tcm": 32768, "dram": None}'
            )
        self.compile_specs = [CompileSpec("banks", json.dumps(list(banks.items())).encode())]
        if count_instructions:
            self.compile_specs.append(CompileSpec("count_instructions", b""))

    def supports(self, node: Node) -> bool | Declined:
        verdict = super().supports(node)
        if not verdict and op_name(node).startswith("quantized_decomposed."):
            return Declined("the kernels use no floating point, so the CPU converts", False)
        is_final = verdict or not getattr(verdict, "offer_pieces", True)
        if is_final or any(map(quantization_of, node.all_input_nodes)):
            return verdict
        # The op is not quantized, so no op of its decomposition would be either.
        has_rule = op_name(node) in self.rules.ops
        reason = f"it is not quantized; {NEEDS_INT8}" if has_rule else "there is no rule for it"
        return Declined(reason, offer_pieces=False)


def _are_valid(banks: Any) -> bool:
    return (
        isinstance(banks, Mapping)
        and 1 <= len(banks) <= MAX_BANKS
        and all(isinstance(name, str) and re.fullmatch(r"\w{1,11}", name, re.A) for name in banks)
        and all(size is None or (type(size) is int and size >= 0) for size in banks.values())
    )


class CadencePreprocess(RulePreprocess):
    rules = rules

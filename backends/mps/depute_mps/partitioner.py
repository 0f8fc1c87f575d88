"""The MPS partitioner, and the passes that run before lowering."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from depute import ExportError
from depute.graph.passes import fold_batch_norm
from depute.partitioners import RulePartitioner, RulePreprocess
from depute.plugins import CompileSpec, Partitioner
from depute_mps.builder import PRECISIONS
from depute_mps.plugin import BACKEND_ID
from depute_mps.rotary import fuse_rotary
from depute_mps.rules import rules


class MPSPartitioner(RulePartitioner):
    """Hands MLX every op that it runs, or those that `only_ops` and `skip_ops` allow.

    fp32 tensors are stored and computed in `precision`, except in ops whose values fp16 cannot
    hold. Other tensors keep their dtype.
    """

    backend_id = BACKEND_ID
    holds_state = mixed_precision = True
    rules = rules

    def __init__(
        self,
        *,
        precision: Literal["fp32", "fp16"] = "fp32",
        only_ops: Iterable[Any] | None = None,
        skip_ops: Iterable[Any] = (),
    ) -> None:
        super().__init__(only_ops=only_ops, skip_ops=skip_ops)
        if precision not in PRECISIONS:
            raise ExportError(
                f'precision is {precision!r}; give "fp32" or "fp16". For bf16, export '
                "model.to(torch.bfloat16)"
            )
        self.fp16 = precision == "fp16"
        self.compile_specs = (CompileSpec("precision", precision.encode()),)

    def variants(self) -> Mapping[str, Callable[[], Partitioner]]:
        return {"fp16": functools.partial(MPSPartitioner, precision="fp16")}


class MPSPreprocess(RulePreprocess):
    rules = rules
    passes = (fold_batch_norm, fuse_rotary)

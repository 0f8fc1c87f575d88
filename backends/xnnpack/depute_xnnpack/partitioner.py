"""The XNNPACK partitioner, and the passes that run before lowering."""

import functools
from collections.abc import Iterable
from typing import Any

from depute import ExportError
from depute.graph.passes import fold_batch_norm, fuse_activations
from depute.partitioners import RulePartitioner, RulePreprocess
from depute_xnnpack.plugin import BACKEND_ID
from depute_xnnpack.rules import rules
from depute_xnnpack.rules.table import CLAMPING_OPS

# What to use in place of the arguments of ExecuTorch's XnnpackPartitioner.
_EQUIVALENTS = {
    "config_precisions": "One XnnpackPartitioner() takes float and quantized ops alike. Choose "
    "each layer's precision in the quantizer, and keep layers from XNNPACK with `Restrict`",
    "per_op_mode": "Module.profile and depute.compare show each op inside a partition",
    "configs": "Use only_ops or skip_ops",
    "verbose": "program.report gives the reason for each op that was declined",
}


class XnnpackPartitioner(RulePartitioner):
    """Delegates to XNNPACK every op that it supports, subject to `only_ops` and `skip_ops`."""

    backend_id = BACKEND_ID
    runs_on_cpu = True
    rules = rules

    def __init__(
        self, *, only_ops: Iterable[Any] | None = None, skip_ops: Iterable[Any] = (), **others: Any
    ) -> None:
        super().__init__(only_ops=only_ops, skip_ops=skip_ops)
        for name, value in others.items():
            if name not in _EQUIVALENTS:
                raise TypeError(f"XnnpackPartitioner takes only_ops and skip_ops, but not {name}")
            if value:
                raise ExportError(f"depute does not take ExecuTorch's {name}. {_EQUIVALENTS[name]}")


class XnnpackPreprocess(RulePreprocess):
    rules = rules
    passes = (fold_batch_norm, functools.partial(fuse_activations, ops=CLAMPING_OPS))

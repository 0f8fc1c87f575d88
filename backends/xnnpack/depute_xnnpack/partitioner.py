"""The XNNPACK partitioner, and the passes that run before lowering."""

import functools

from depute.graph.passes import fold_batch_norm, fuse_activations
from depute.partitioners import RulePartitioner, RulePreprocess
from depute_xnnpack.plugin import BACKEND_ID
from depute_xnnpack.rules import rules
from depute_xnnpack.rules.table import CLAMPING_OPS


class XnnpackPartitioner(RulePartitioner):
    """Hands XNNPACK every op that it runs, or those that `only_ops` and `skip_ops` allow."""

    backend_id = BACKEND_ID
    runs_on_cpu = True
    rules = rules


class XnnpackPreprocess(RulePreprocess):
    rules = rules
    passes = (fold_batch_norm, functools.partial(fuse_activations, ops=CLAMPING_OPS))

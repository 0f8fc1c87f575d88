"""Toolkits for writing a backend's partitioner, and wrappers that limit or combine partitioners.

Code that helps any backend to choose or lower ops belongs here. Code for one backend does not.
"""

from depute.partitioners.builder import Builder, Operand
from depute.partitioners.composites import (
    Attention,
    Norm,
    activation_formulas,
    affine_terms,
    batch_norm_terms,
)
from depute.partitioners.cost_based import auto
from depute.partitioners.reordered import Reordered
from depute.partitioners.rule_based import RulePartitioner, RulePreprocess
from depute.partitioners.rules import Call, Invocation, RuleTable
from depute.partitioners.subgraph import Port, Subgraph
from depute.partitioners.whole_graph import GraphPartitioner, GraphPreprocess
from depute.partitioners.wrappers import NoFallback, Restrict

__all__ = [
    "Attention", "Builder", "Call", "GraphPartitioner", "GraphPreprocess", "Invocation",
    "NoFallback", "Norm", "Operand", "Port", "Reordered", "Restrict", "RulePartitioner",
    "RulePreprocess", "RuleTable", "Subgraph", "activation_formulas", "affine_terms", "auto",
    "batch_norm_terms",
]  # fmt: skip

"""Partitioners: the rule-based base for vendors, and ways for users to combine and limit them."""

from depute.partitioners.builder import Builder, Operand
from depute.partitioners.cost_based import auto
from depute.partitioners.reordered import Reordered
from depute.partitioners.rule_based import RulePartitioner, RulePreprocess
from depute.partitioners.rules import Call, RuleTable
from depute.partitioners.wrappers import NoFallback, Restrict

__all__ = [
    "Builder",
    "Call",
    "NoFallback",
    "Operand",
    "Reordered",
    "Restrict",
    "RulePartitioner",
    "RulePreprocess",
    "RuleTable",
    "auto",
]

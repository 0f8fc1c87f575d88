"""Partitioners: the rule-based base for vendors, and wrappers for users."""

from depute.partitioners.builder import Builder, Operand
from depute.partitioners.rule_based import RulePartitioner, RulePreprocess
from depute.partitioners.rules import Call, RuleTable

__all__ = ["Builder", "Call", "Operand", "RulePartitioner", "RulePreprocess", "RuleTable"]

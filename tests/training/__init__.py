"""Tests of on-device training."""

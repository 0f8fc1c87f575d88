"""Tests of the graph passes and helpers that backends share."""

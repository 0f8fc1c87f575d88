"""Tests of the Core ML backend."""

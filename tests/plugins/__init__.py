"""Tests of the backend ABI, plugin discovery, the scaffold and the conformance kit."""

"""Tests of the Cadence backend."""

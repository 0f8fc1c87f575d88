"""Tests of the MPS backend."""

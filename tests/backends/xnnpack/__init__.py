"""Tests of the XNNPACK backend."""

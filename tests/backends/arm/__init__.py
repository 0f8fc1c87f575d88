"""Tests of the Arm backend."""

"""Tests of loading and running files, from Python and from C."""

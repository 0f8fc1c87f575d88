"""Tests of the `depute` and `depute-run` commands."""

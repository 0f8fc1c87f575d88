"""Tests of the tasks: their export, their native drivers and `depute.pipeline`."""

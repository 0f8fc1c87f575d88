"""Tests of profiling, benchmarking, comparing and the HTML page."""

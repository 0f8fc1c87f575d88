"""The fuzzers, and tests that replay their seeds and findings."""

"""The fuzzer of the native backends' blobs, and tests that replay its findings."""

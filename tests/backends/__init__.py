"""One folder of tests for each backend, and tests that compare backends with each other."""

"""Models, assertions and builds that tests in several folders use."""

"""The conformance kit's random graphs, and its sample of cases on each other chip."""

import pytest

from depute.plugins import conformance


@pytest.mark.slow
@pytest.mark.parametrize("cases", ["graph", "variant"])
def test_no_case_fails(cases):
    """The emulator is slow, so this takes 100 graphs. The backend's README reports on all 500."""
    results = conformance.run("qualcomm", only=cases, graphs=100)
    assert results.ok, str(results)

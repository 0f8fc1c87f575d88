"""The conformance kit's random graphs, and its sample of cases on each other chip."""

import pytest

from depute.plugins import conformance


@pytest.mark.slow
@pytest.mark.parametrize("cases", ["graph", "variant"])
def test_no_case_fails(cases):
    results = conformance.run("qualcomm", only=cases)
    assert results.ok, str(results)

"""The conformance suite's random graphs and samples of each chip, which get their own core."""

import pytest

from depute.plugins import conformance


@pytest.mark.slow
def test_every_random_graph_and_chip():
    results = conformance.run("arm", only=["graph", "variant"])
    assert results.ok, str(results)

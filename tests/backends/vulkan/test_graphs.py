"""The conformance suite's random graphs, in a file of their own so that they get their own core."""

import pytest

from depute.plugins import conformance


@pytest.mark.slow
def test_every_random_graph():
    results = conformance.run("vulkan", only="graph")
    print(results)
    assert results.ok, str(results)

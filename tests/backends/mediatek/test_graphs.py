"""Most of the conformance suite's random graphs. test_conformance.py runs the rest."""

import pytest

from depute.plugins import conformance


@pytest.mark.slow
def test_random_graphs():
    results = conformance.run("mediatek", only="graph/*[2-9]")
    assert results.ok, str(results)

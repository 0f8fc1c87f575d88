import pytest

from tests.platforms.torch_releases import assert_export_works


@pytest.mark.slow
def test_export_and_xnnpacks_conformance():
    assert_export_works("2.14.1")

"""Writes the fuzzers' seeds once for all the tests in this folder."""

import pytest

from tests.fuzz import seeds as all_seeds


@pytest.fixture(scope="session")
def seeds(tmp_path_factory):
    all_seeds.write(folder := tmp_path_factory.mktemp("seeds"))
    return folder

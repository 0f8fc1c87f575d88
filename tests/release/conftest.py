"""The fixture that installs packages in a clean environment."""

import sys
from itertools import chain

import pytest

from tests.release.environments import BACKENDS, declared, project, run


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """Installs with no index but a folder of what the packages declare, in its newest versions."""
    folder = tmp_path_factory.mktemp("others")
    alone = [
        declared(name, "export") + project(name)["build-system"]["requires"] for name in BACKENDS
    ]
    # Together they resolve to older versions than each does alone.
    for needs in (*alone, [*chain(*alone), *project()["build-system"]["requires"]]):
        others = {need for need in needs if not need.startswith("torch>")}
        run(sys.executable, "-m", "pip", "wheel", *others, cwd=folder)

    def install(environment, *words):
        return environment.pip("install", "-f", folder, *words, PIP_CACHE_DIR=str(folder / "cache"))

    return install

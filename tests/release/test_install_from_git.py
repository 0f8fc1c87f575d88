"""Installing from a Git URL, which builds the core and a plugin from the last commit."""

import pytest

from tests import ROOT
from tests.release.environments import EXTRAS, FIRST_MODEL, Environment, run


@pytest.mark.slow
@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extra_from_git(tmp_path, install, extra):
    """All but the first find the core's wheel in pip's cache, and must still find their plugin."""
    environment = Environment(tmp_path, ["torch"])
    commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    install(environment, "--no-compile", f"depute[{extra}] @ git+file://localhost{ROOT}@{commit}")
    environment.run("python", FIRST_MODEL, extra)

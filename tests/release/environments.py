"""Fresh virtual environments that hold only what depute's packages declare, and reach no index."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
import venv
from importlib import metadata
from pathlib import Path

import pytest
import tomllib
from packaging.requirements import Requirement

from tests import ROOT

BACKENDS = sorted(path.parent.name for path in ROOT.glob("backends/*/pyproject.toml"))
ONLY_ON_X86 = () if platform.machine() == "x86_64" else ("coreml", "qualcomm")
EXTRAS = [
    pytest.param(name, marks=pytest.mark.skipif(name in ONLY_ON_X86, reason="needs x86-64"))
    for name in BACKENDS
]
FIRST_MODEL = ROOT / "tests/release/first_model.py"


def run(*words, cwd, **settings):
    done = subprocess.run(
        list(map(str, words)), cwd=cwd, env=os.environ | settings, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{words}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done.stdout


def project(backend=None):
    folder = ROOT / "backends" / backend if backend else ROOT
    return tomllib.loads((folder / "pyproject.toml").read_text())


def declared(backend=None, extra=None):
    """What the core, with one of its extras, and a backend need of other projects."""
    core = project()["project"]
    needs = [*core["dependencies"], *core["optional-dependencies"].get(extra, [])]
    needs += project(backend)["project"]["dependencies"]
    return [need for need in needs if not need.startswith("depute")]


def _with_dependencies(requirements):
    found, pending = {}, list(map(Requirement, requirements))
    while pending:
        need = pending.pop()
        if need.name not in found and (not need.marker or need.marker.evaluate({"extra": ""})):
            found[need.name] = metadata.distribution(need.name)
            pending += map(Requirement, found[need.name].requires or [])
    return found.values()


class Environment:
    def __init__(self, folder, borrowed=()):
        self.folder, self.bin = folder, folder / "venv/bin"
        venv.create(folder / "venv", symlinks=True)
        (self.packages,) = folder.glob("venv/lib/python3*/site-packages")
        # Outside the environment, so that pip never removes anything through a link.
        (folder / "borrowed").mkdir()
        (self.packages / "borrowed.pth").write_text(str(folder / "borrowed"))
        self.borrow(borrowed)

    def borrow(self, requirements):
        """Link to our own copies of these and of what they need, to save installing them."""
        for package in _with_dependencies(requirements):
            for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                if not (link := self.folder / "borrowed" / top).is_symlink():
                    link.symlink_to(package.locate_file(top))

    def run(self, *words, **settings):
        ours = Path(sys.executable).parent
        path = [self.bin, *(p for p in os.get_exec_path() if Path(p) != ours)]
        return run(*words, cwd=self.folder, PATH=os.pathsep.join(map(str, path)), **settings)

    def pip(self, *words, **settings):
        """With no index, asking one for depute or a plugin is an error and not a download."""
        settings["PIP_NO_INDEX"] = "1"
        if shutil.which("ccache"):  # As the Makefile builds, so that its objects serve.
            settings |= {f"CMAKE_{x}_COMPILER_LAUNCHER": "ccache" for x in ("C", "CXX")}
            settings["CCACHE_BASEDIR"] = tempfile.gettempdir()
            settings["SKBUILD_CMAKE_DEFINE"] = "DEPUTE_WERROR=ON"
        pip = [sys.executable, "-m", "pip", "--python", self.bin / "python"]
        return self.run(*pip, *words, **settings)

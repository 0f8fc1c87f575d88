"""What can be checked without MSVC or GitHub: the headers, a checkout on Windows, the workflows."""

import re
import subprocess
import sys
import tarfile

import pytest

from tests import ROOT
from tools import conda

INCLUDE = ROOT / "core/include"
# The vector types of depute/simd are an extension of GCC and Clang.
HEADERS = sorted(path for path in INCLUDE.rglob("*.h*") if "simd" not in path.parts)


@pytest.fixture
def sources(tmp_path):
    subprocess.run(["depute", "new-backend", "acme", "--native"], cwd=tmp_path, check=True)
    return [*HEADERS, *tmp_path.glob("*/src/*.cpp")]


def test_msvc_would_see_no_extension_of_gcc(sources):
    """Preprocesses each file with MSVC's macros and none of GCC's, and without its includes."""
    assert sources[-1].suffix == ".cpp"
    macros = ["-undef", "-D_WIN32", "-D_MSC_VER=1940", "-DDEPUTE_WARN_EXPERIMENTAL"]
    for source in sources:
        text = re.sub(r"(?m)^#include (.*)", r"INCLUDES \1", source.read_text())
        seen = subprocess.check_output(
            ["c++", "-E", "-dD", "-xc++", *macros, "-"], input=text, text=True
        )
        banned = r"__attribute__|__builtin_|gnu::|\basm\b|__int128|\bssize_t|<(?:unistd|dlfcn|sys/)"
        assert re.findall(banned, seen) == [], source


def test_the_headers_and_the_scaffold_are_standard(sources):
    """MSVC lacks extensions such as C++17's designated initializers and variable-size arrays."""
    c = [path for path in sources if path.suffix == ".h"]
    for standard, files in ((["-xc", "-std=c11"], c), (["-xc++", "-std=c++17"], sources)):
        text = "".join(f'#include "{path}"\n' for path in files)
        flags = ["-fsyntax-only", "-pedantic-errors", f"-I{INCLUDE}", '-DDEPUTE_PLUGIN_VERSION="1"']
        subprocess.run(["cc", *standard, *flags, "-"], input=text, text=True, check=True)


@pytest.mark.slow
def test_a_checkout_without_symbolic_links_gives_the_same_sdist(tmp_path):
    """Every wheel of `make dist` is built from the sdist."""
    git = [
        "git",
        "-c",
        "core.symlinks=false",
        "checkout-index",
        "-a",
        f"--prefix={tmp_path}/clone/",
    ]
    subprocess.run(git, cwd=ROOT, check=True)
    assert (tmp_path / "clone/core/depute/plugins").is_file()
    names = []
    for source in (tmp_path / "clone", ROOT):
        subprocess.run([sys.executable, "-m", "build", "-ns", "-o", tmp_path, source], check=True)
        with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as archive:
            names.append(archive.getnames())
    assert names[0] == names[1] and any(name.endswith("plugins/hookspecs.py") for name in names[0])


@pytest.mark.slow
def test_actionlint_accepts_the_workflows():
    workflows = sorted(ROOT.glob(".github/workflows/*.yml"))
    actionlint = conda.environment("actionlint", "actionlint") / "bin/actionlint"
    assert workflows and subprocess.run([actionlint, *workflows], cwd=ROOT).returncode == 0

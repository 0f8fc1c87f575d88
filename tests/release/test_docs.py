"""The manual's examples run, and it builds as a site."""

import html
import importlib
import inspect
import platform
import re
import subprocess
import sys

import pytest
import torch

import depute
from depute import plugins
from tests import ROOT
from tests.helpers.manual import blocks
from tests.release import surface

GUIDES = ["exporting", "verification", "backends", "executorch", "safety", "architecture"]
# The example in running.md loads the file that the README's example saves.
PAGES = ["README.md docs/running.md", "backends/xnnpack/README.md"]


@pytest.mark.parametrize("pages", [*PAGES, *(f"docs/{name}.md" for name in GUIDES)])
def test_the_python_examples(pages, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = ["\n".join(blocks(page, "python")) for page in pages.split()]
    assert all(examples)
    (script := tmp_path / "example.py").write_text("\n".join(examples))
    exec(compile(script.read_text(), script, "exec"), {"__name__": "example"})


def test_the_cpp_example(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(*blocks("docs/running.md", "cmake"))
    (tmp_path / "main.cpp").write_text(*blocks("docs/running.md", "cpp"))
    model, image = torch.nn.Conv2d(3, 2, 3), torch.full((1, 3, 32, 32), 0.5)
    depute.export(model, (image,)).save(tmp_path / "model.pte")
    for words in ([f"-Ddepute_DIR={depute.cmake_dir()}", "-B", "out"], ["--build", "out"]):
        subprocess.run(["cmake", *words], cwd=tmp_path, check=True)
    command = ["out/app", "model.pte", plugins.find("xnnpack").library_path()]
    printed = float(subprocess.check_output(command, cwd=tmp_path))
    assert printed == pytest.approx(model(image)[0, 0, 0, 0].item(), abs=1e-5)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The build is strict: a broken link fails it, as does a page that is not in the menu."""
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-d", folder], cwd=ROOT, check=True)
    return folder


def test_the_site_stands_alone(site):
    for page in site.rglob("*.html"):
        assert not re.search(r'<(script|link|img)\b[^>]*="(https?:)?//', page.read_text()), page
    assert "depute_load_bytes" in (site / "source/core/include/depute/depute.h.html").read_text()


@pytest.fixture(scope="module")
def reference(site):
    return (site / "api.html").read_text() + (site / "backend-api.html").read_text()


def test_the_reference_has_every_public_name(reference):
    listings = "".join(surface.pinned(part).read_text() for part in surface.PARTS)
    public = set(re.findall(r"^(depute\w*\.[\w.]+)(?:\(|$)", listings, re.M))
    public |= {f"depute.training.{name}" for name in depute.training.__all__}
    assert {"depute.export", "depute.Module.run", "depute_xnnpack.XnnpackQuantizer"} <= public
    assert public - set(re.findall(r'<h\d id="([\w.]+)"', reference)) == set()


def test_the_reference_shows_docstrings_and_the_comments_on_attributes(reference):
    def words(text):
        return " ".join(re.findall(r"\w+", html.unescape(re.sub(r"<.*?>", "", text))))

    comment = re.search(r"# (.*)\n +stage:", inspect.getsource(depute.AccuracyError))[1]
    assert words(comment) in words(reference)
    assert words(depute.export.__doc__.splitlines()[0]) in words(reference)


def test_the_reference_links_every_public_header(reference):
    headers = [*ROOT.glob("core/include/depute/*.h"), *ROOT.glob("core/include/depute/*.hpp")]
    assert headers
    for header in headers:
        assert f'href="source/{header.relative_to(ROOT)}.html"' in reference


@pytest.mark.parametrize(
    "name", sorted(path.parent.name for path in ROOT.glob("backends/*/NOTICE"))
)
def test_the_table_of_backends(name):
    (row,) = re.findall(rf"^\| \[`{name}`.*", (ROOT / "docs/backends.md").read_text(), re.M)
    ops, takes, schemes, tested = (cell.strip() for cell in row.split("|")[3:7])
    info = plugins.find(name)
    assert ("dynamic shapes" in takes) == info.dynamic_shapes
    # The ops that must pass, where a test lists them all; else the figure in the backend's README.
    if name in ("xnnpack", "cadence"):
        test = importlib.import_module(f"tests.backends.{name}.test_conformance")
        assert int(ops) == len(test.OPS.split())
    else:
        readme = (ROOT / "backends" / name / "README.md").read_text()
        assert re.search(rf"\b{ops}( ATen)? ops|\| {ops} \|\n", readme)
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        assert tested.lower().startswith(info.level)
    elif name == "coreml" and info.unavailable():
        pytest.skip(info.unavailable())
    assert ("state" in takes) == plugins.partitioner(name).holds_state
    listed, real = re.findall(r"`(.+?)`", schemes), list(info.load("quantizer").schemes)
    assert listed[0] == real[0] and sorted(listed) == sorted(real)

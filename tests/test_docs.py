"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
from pathlib import Path

import pytest
import torch

import depute
from depute import plugins

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/exporting.md", "docs/backends.md", "docs/executorch.md"]
)
def test_the_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    assert script.read_text()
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


def test_links():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("backends/*/README.md")):
        prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"

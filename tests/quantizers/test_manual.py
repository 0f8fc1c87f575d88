"""The examples in docs/quantization.md run."""

import re

from tests import ROOT

PAGE = ROOT / "docs" / "quantization.md"


def test_the_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = "\n".join(re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.S | re.M))
    exec(compile(script, PAGE, "exec"), {"__name__": "example"})
    assert (tmp_path / "model.pte").exists()

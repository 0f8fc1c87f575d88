"""The examples in the MediaTek backend's README run."""

from tests.helpers.manual import blocks


def test_the_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("backends/mediatek/README.md", "python")), {"__name__": "example"})
    assert (tmp_path / "model.pte").exists()

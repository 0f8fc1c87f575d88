"""XNNPACK's sources are checked by their contents, whichever archive they come in."""

import dataclasses
import runpy
import shutil

import pytest

from tests import ROOT


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Unpacks a small source, which is offered at the given URLs."""
    monkeypatch.delenv("DEPUTE_XNNPACK_SOURCES", raising=False)
    unpack_all = runpy.run_path(ROOT / "backends/xnnpack/third_party/sources.py")["unpack_all"]
    module = unpack_all.__globals__
    digest = module["digest"]({"LICENSE": b"free", "src/a.c": b"right"})
    module["SOURCES"] = [dataclasses.replace(module["SOURCES"][0], digest=digest)]

    def run(*urls):
        module["urls"] = lambda source: urls
        unpack_all(tmp_path / "cache", tmp_path / "work")
        return (tmp_path / "work/xnnpack/src/a.c").read_text()

    return run


def archive(folder, text, kind="gztar", top="top"):
    (folder / text / top / "src").mkdir(parents=True)
    (folder / text / top / "LICENSE").write_text("free")
    (folder / text / top / "src/a.c").write_text(text)
    return "file://" + shutil.make_archive(folder / text, kind, folder / text)


@pytest.mark.parametrize(("kind", "top"), [("gztar", "XNNPACK-4ea82e5"), ("xztar", ".")])
def test_the_first_archive_with_the_right_files_is_taken(fetch, tmp_path, kind, top):
    missing, wrong = (tmp_path / "missing").as_uri(), archive(tmp_path, "wrong")
    assert fetch(missing, wrong, archive(tmp_path, "right", kind, top)) == "right"
    assert fetch() == "right"


def test_other_files_are_refused_with_a_remedy(fetch, tmp_path):
    with pytest.raises(Exception, match=r"(?s)does not hold commit.*DEPUTE_XNNPACK_SOURCES"):
        fetch(archive(tmp_path, "wrong"))
    assert not (tmp_path / "work").exists() and not list((tmp_path / "cache").iterdir())

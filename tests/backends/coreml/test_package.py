"""The blob, and the package in it."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import depute
from depute.format import pte
from depute_coreml import archive, extract, mil
from tests import RELEASED, ROOT
from tests.backends.coreml.support import blobs, export, package, with_blob
from tests.helpers.common import Fn

SAVED = RELEASED / "coreml_v1.pte"


@pytest.fixture(scope="module")
def program():
    return export(nn.Sequential(nn.Linear(16, 16), nn.ReLU()), (torch.randn(2, 16),))


def test_coremltools_opens_an_extracted_package_and_rebuilds_its_program(program, tmp_path):
    from coremltools.converters.mil.frontend.milproto.load import load

    program.save(tmp_path / "model.pte")
    extract(program, tmp_path / "out")
    (path,) = extract(tmp_path / "model.pte", tmp_path / "out")
    assert path == tmp_path / "out/forward_0.mlpackage"
    model = mil.ct.models.MLModel(str(path), skip_model_load=True)
    rebuilt = load(model.get_spec(), model.get_spec().specificationVersion, model.weights_dir)
    (linear,) = rebuilt.find_ops(op_type="linear")
    assert linear.weight.val.dtype == np.float16
    assert linear.weight.val.tobytes() in bytes(package(program).weights)


def test_the_stand_in_runs_the_weights_in_the_file(program):
    files = dict(archive.unpack(blobs(program)[0].data))
    (weights,) = (path for path in files if path.endswith("weight.bin"))
    files[weights] = bytes(files[weights][:128]) + bytes(512) + bytes(files[weights][640:])
    with pytest.raises(depute.LoadError, match="checksum"):
        depute.load(with_blob(program.buffer, archive.pack(files)))
    files["metadata.json"] = bytes(files["metadata.json"]).replace(b"depute_", b"edited_")
    x = torch.randn(2, 16)
    edited = depute.load(with_blob(program.buffer, archive.pack(files)))(x)
    assert np.array_equal(*edited) and not np.array_equal(*depute.load(program.buffer)(x))


@pytest.mark.parametrize("name", ["..", "../../out.txt", "ABSOLUTE", "", "a\\b", "C:x"])
def test_a_name_that_leaves_the_folder_is_refused(program, tmp_path, name):
    blob = bytes(blobs(program)[0].data)
    index, size = json.JSONDecoder().raw_decode(blob[::-1].decode(errors="replace"))
    (children,) = (node["children"] for node in index["nodes"] if "Data" in node["children"])
    children[name.replace("ABSOLUTE", str(tmp_path / "out.txt"))] = children.pop("Manifest.json")
    file = with_blob(program.buffer, blob[:-size] + json.dumps(index).encode()[::-1])
    with pytest.raises(depute.LoadError, match="not a plain file name"):
        extract(file, tmp_path / "inside")
    assert not list(tmp_path.iterdir())


def test_neither_a_method_name_nor_a_link_leads_out_of_the_folder(program, tmp_path):
    contents = pte.parse(memoryview(program.buffer))
    contents.plans[0].name = "../up"
    (path,) = extract(b"".join(pte.serialize(contents)), tmp_path / "inside")
    assert path.parent == tmp_path / "inside"
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (tmp_path / "inside/forward_0.mlpackage").symlink_to(elsewhere)
    with pytest.raises(depute.InputError, match="cannot write"):
        extract(program, tmp_path / "inside")
    assert not list(elsewhere.iterdir())


def test_extracting_from_the_wrong_file(tmp_path):
    with pytest.raises(depute.LoadError, match="not a .pte file"):
        extract(b"some other file", tmp_path)
    with pytest.raises(depute.InputError, match="no Core ML partition"):
        extract(depute.export(nn.ReLU(), (torch.ones(2),), partitioners=[]), tmp_path)


def saved_model():
    return Fn(lambda self, x: self.total.add_(x) * 2, total=torch.tensor([1.0, 2.0]))


def test_the_saved_file_runs_without_torch():
    """It is `export(saved_model(), (torch.ones(2),))`, from the first release."""
    code = f"""if True:
        import sys, numpy, depute
        module, x = depute.load({str(SAVED)!r}), numpy.ones(2, "f")
        print(module(x), module(x), sys.modules.get("torch"))"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.startswith("[4. 6.] [6. 8.] None")


def test_the_same_model_gives_the_same_bytes():
    model, shapes = nn.Linear(16, 16), [{0: torch.export.Dim("n", max=9)}]
    assert len({export(model, (torch.ones(2, 16),), shapes).buffer for _ in range(2)}) == 1


def test_the_readme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "backends/coreml/README.md").read_text()
    examples = re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)
    (script := tmp_path / "example.py").write_text("\n".join(examples))
    exec(compile(script.read_text(), script, "exec"), {"__name__": "example"})
    assert list(tmp_path.glob("packages/*.mlpackage"))

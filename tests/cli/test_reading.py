"""The files that users bring give the right answer, or a message that names the cause."""

import io
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import depute
from depute import _reading
from depute.llm.generation import LanguageModel
from depute.quantizers.calibration import ImageFolder, Inputs
from tests import RELEASED, ROOT

MODEL = "le modèle.pte"
X = np.arange(6, dtype="f4").reshape(2, 3)
GREY = np.array([[0, 40, 80, 120], [160, 200, 240, 255]], np.uint8)
RGB = np.stack([GREY, GREY[::-1], GREY[:, ::-1]], -1)
AS_IS = ("--image-mean", 0, 0, 0, "--image-std", 1, 1, 1)


def native(*words):
    return subprocess.run(["depute-run", MODEL, *words], capture_output=True, text=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
@pytest.mark.parametrize("order", "CF")
def test_npy(command, order, dtype, version):
    with open("é x.npy", "wb") as file:
        np.lib.format.write_array(file, X.astype(dtype, order), version)
    np.save("y.npy", X**2)
    command("run", MODEL, "é x.npy", "y.npy", "-o", "sortie à")
    assert native("é x.npy", "y.npy", "--output", "sortie é").returncode == 0
    for folder in ("sortie à", "sortie é"):
        np.testing.assert_array_equal(np.load(f"{folder}/output_0.npy"), X - X**2)


def test_npy_from_another_writer():
    np.save("x.npy", np.asfortranarray(X))
    Path("x.npy").write_bytes(Path("x.npy").read_bytes().replace(b"': True,", b"':True, "))
    assert native("x.npy", "x.npy", "--output", ".").returncode == 0
    np.testing.assert_array_equal(np.load("output_1.npy")[:2], X)


@pytest.mark.parametrize(
    "arrays", [{"y": X**2, "x": X.astype(">f4", "F")}, {"arr_1": X**2, "arr_0": X}]
)
def test_npz(command, arrays):
    np.savez_compressed("in.npz", **arrays)
    (output, _) = command("run", MODEL, "in.npz", "--json")["outputs"]
    assert output["first"] == (X - X**2).ravel().tolist()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def saved(save, *args, **kwargs):
    save(file := io.BytesIO(), *args, **kwargs)
    return file.getvalue()


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("notes.txt", "hello")


WRONG = {
    "objects": (saved(np.save, np.array([Trap()])), "Python objects", "Python objects"),
    "zipped objects": (saved(np.savez, x=np.array([Trap()])), "Python objects", "such as .npz"),
    "pickle": (pickle.dumps(Trap()), "not a whole .npy", "not a .npy file"),
    "empty": (b"", "not a whole .npy", "not a .npy file"),
    "truncated": (saved(np.save, X)[:-1], "not a whole .npy", "truncated"),
    "appended": (saved(np.save, X) * 2, "goes on after its first array", "damaged"),
    "strings": (saved(np.save, X.astype("U3")), "of dtype <U3", "its dtype, <U3,"),
    "records": (saved(np.save, X.astype([("_f4", "f4")])), "of dtype [(", "holds records"),
    "doubles": (saved(np.save, X.astype(float)), "Convert it", "Convert it"),
    "no arrays": (saved(np.savez), "holds no array", "such as .npz"),
    "other zip": (saved(zipped), "notes.txt is no array", "such as .npz"),
    "other input": (saved(np.savez, y=X), "holds ['y'], but the inputs are", "such as .npz"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_array_is_named(command, name):
    contents, message, native_message = WRONG[name]
    Path("x.npy").write_bytes(contents)
    np.save("y.npy", X)
    for subcommand in ("run", "profile"):
        assert message in command(subcommand, MODEL, "x.npy", "y.npy", status=1)
    result = native("x.npy", "y.npy")
    assert result.returncode == 1 and native_message in result.stderr
    assert not Path("unpickled").exists()


def orientation(number):
    (exif := Image.Exif())[0x0112] = number
    return {"exif": exif}


def palette():
    image = Image.fromarray(np.arange(8, dtype=np.uint8).reshape(2, 4))
    image.putpalette(RGB.ravel().tolist())
    return image


AS_GREY = np.stack([GREY] * 3, -1)
ALPHA = np.where(GREY == 0, 0, 255).astype(np.uint8)
ON_WHITE = np.where(GREY[..., None] == 0, 255, RGB)
WHITE_IS_ZERO = {"tiffinfo": {262: 0}}
IMAGES = {
    "plain.BMP": (Image.fromarray(RGB), {}, RGB),
    "grey.png": (Image.fromarray(GREY), {}, AS_GREY),
    "one bit.png": (Image.fromarray(GREY > 99), {}, (AS_GREY > 99) * 255),
    "16 bits.png": (Image.fromarray(GREY * np.uint16(257)), {}, AS_GREY),
    "16 bits.pgm": (Image.fromarray(GREY * np.uint16(257)), {}, AS_GREY),
    "16 bits.tif": (Image.fromarray((GREY * np.uint16(257)).astype(">u2")), {}, AS_GREY),
    "white is zero.tif": (Image.fromarray(GREY), WHITE_IS_ZERO, AS_GREY),
    # Pillow stores 16 bits as they are given, whatever the tag says.
    "white is zero 16.tif": (Image.fromarray(~GREY * np.uint16(257)), WHITE_IS_ZERO, AS_GREY),
    "white is zero lzw.tif": (
        Image.fromarray(~GREY * np.uint16(257)),
        WHITE_IS_ZERO | {"compression": "tiff_lzw"},
        AS_GREY,
    ),
    "download.jfif": (Image.fromarray(GREY), {"quality": 100}, AS_GREY),
    "no extension": (Image.fromarray(RGB), {"format": "BMP"}, RGB),
    "misnamed.npy": (Image.fromarray(RGB), {"format": "PNG"}, RGB),
    "no signature.tga": (Image.fromarray(RGB), {}, RGB),
    "palette.gif": (palette(), {}, RGB),
    "clear palette.png": (palette(), {"transparency": 0}, ON_WHITE),
    "rgba.png": (Image.fromarray(np.dstack([RGB, ALPHA])), {}, ON_WHITE),
    "cmyk.tiff": (Image.fromarray(RGB).convert("CMYK"), {}, RGB),
    "tournée.png": (Image.fromarray(np.rot90(RGB)), orientation(6), RGB),
    "turned.tif": (Image.fromarray(np.rot90(RGB, 3)), orientation(8), RGB),
    "mirrored.webp": (Image.fromarray(RGB[:, ::-1]), orientation(2) | {"lossless": True}, RGB),
    "turned.jpg": (Image.fromarray(np.rot90(GREY)), orientation(6) | {"quality": 100}, AS_GREY),
}


def seen(command, image, method, *words):
    command("run", MODEL, image, "--method", method, "-o", "seen.npy", *words)
    return np.load("seen.npy")


@pytest.mark.parametrize("name", IMAGES)
def test_an_image_is_read_as_it_is_shown(command, name):
    image, settings, expected = IMAGES[name]
    image.save(name, **settings)
    Path(".thumbnails").mkdir()
    Image.new("L", (4, 2)).save(".thumbnails/black.png")
    Path(f"._{name}").write_bytes(b"what macOS leaves in an archive")
    lossy = name.endswith((".jpg", ".jfif"))
    np.testing.assert_allclose(seen(command, name, "bytes")[0], expected, atol=lossy)
    inputs = Inputs([torch.ones(1, 3, 2, 4)], {}, ["x"])
    with pytest.warns(UserWarning, match=f"skips 2 of the files .* such as {MODEL}"):
        ((calibrated,),) = inputs.samples(ImageFolder(".", (0, 0, 0), (1, 1, 1)))
    for found in (calibrated, seen(command, name, "rgb", *AS_IS)):
        np.testing.assert_allclose(found[0] * 255, expected.transpose(2, 0, 1), atol=lossy + 1e-4)


@pytest.mark.parametrize(
    ("name", "length"), [("a.jfif", 0), ("a.jfif", 300), ("a", 5), ("a", 300), ("a.dat", 20)]
)
def test_calibration_names_a_damaged_image(name, length):
    (folder := Path(".cache/photos")).mkdir(parents=True)
    Image.effect_noise((64, 64), 50).save(folder / "whole.jpg")
    (folder / "labels.txt").write_text("BMW\nFiat\n")
    inputs = Inputs([torch.ones(1, 3, 2, 4)], {}, ["x"])
    with pytest.warns(UserWarning, match="skips 1 of the files .* such as labels.txt"):
        assert len(list(inputs.samples(folder))) == 1
        (folder / name).write_bytes((folder / "whole.jpg").read_bytes()[:length])
        with pytest.raises(depute.ExportError, match=f"photos/{name}[: ]"):
            list(inputs.samples(folder))


def test_an_image_is_fitted_to_the_input(command):
    Image.fromarray(GREY).save("grey.png")
    np.testing.assert_allclose(seen(command, "grey.png", "grey", *AS_IS), [GREY / 255], atol=1e-7)
    expected = (GREY / 255 - 0.406) / 0.225
    np.testing.assert_allclose(seen(command, "grey.png", "rgb")[0, 2], expected, atol=1e-6)
    Image.fromarray(np.pad(GREY, ((0, 0), (3, 3)))).save("wide.png")
    np.testing.assert_array_equal(seen(command, "wide.png", "bytes")[0], AS_GREY)
    for width, taken in ((5, 5), (50, 8)):
        Image.new("L", (width, 9)).save("any.png")
        assert seen(command, "any.png", "any").shape == (1, 3, 4, taken)


def test_a_wrong_image_is_named(command, monkeypatch):
    Image.effect_noise((64, 64), 50).save("a.png")
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:200])
    Path("text.jpg").write_text("hello")
    Image.fromarray(X).save("floats.tif")
    for words, message in [
        (["cut.png"], "cut.png: image file is truncated"),
        (["text.jpg"], "text.jpg is no image in"),
        (["absent.png"], "absent.png: No such file"),
        (["floats.tif"], "32-bit pixels have no known range"),
        (["a.png", "a.png"], "got 2 inputs"),
        (["a.png", "--image-std", 1, 0, 1], "cannot be divided"),
        (["a.png", "--method", "forward"], "the input x is float32[2, 3]"),
    ]:
        assert message in command(
            "run", MODEL, *words, *["--method", "rgb"] * ("--method" not in words), status=1
        )
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert "needs Pillow" in command("run", MODEL, "a.png", "--method", "rgb", status=1)


TEXTS = [
    f"{bom}thé{end}café, noir{end}eau{last}".encode()
    for bom in ("", "\ufeff")
    for end in ("\n", "\r\n", "\r")
    for last in ("", end * 2)
]
NOT_UTF8 = ["thé\nb\nc".encode(encoding) for encoding in ("cp1252", "utf-16", "utf-16-le")]
NOT_UTF8.append("a\nb\nc".encode("utf-16-le"))


def test_labels(command):
    np.savez("in.npz", np.array([[1, 3, 2], [9, 8, np.nan]], "f4"), X * 0)
    words = ("run", MODEL, "in.npz", "--labels", path := Path("mes noms.txt"))
    for text in TEXTS:
        path.write_bytes(text)
        rows = [[best["label"] for best in row] for row in command(*words, "--json")["labels"]]
        assert rows == [["café, noir", "eau", "thé"], ["thé", "café, noir", "eau"]]
    assert "best of row 0:\n           3  café, noir\n" in command(*words)
    path.write_text("name\na\nb\nc\n")
    assert "has 4 labels, but the outputs have the sizes [[2, 3]" in command(*words, status=1)
    for text in NOT_UTF8:
        path.write_bytes(text)
        assert "is not text in UTF-8" in command(*words, status=1)


def test_prompts(command, monkeypatch):
    model = shutil.copy(RELEASED / "llm_v1.pte", "à dire.pte")
    prompts, generate = [], LanguageModel.generate

    def spy(self, prompt, **settings):
        prompts.append(prompt)
        return generate(self, prompt, **settings)

    monkeypatch.setattr(LanguageModel, "generate", spy)
    words, path = ("generate", model, "--raw", "--max-tokens", 1), Path("à lire.txt")
    for text in TEXTS + NOT_UTF8:
        prompts.clear()
        path.write_bytes(text)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text), newline="\n"))
        for source in (["--prompt-file", path], []):
            printed = command(*words, *source, status=text in NOT_UTF8)
            assert ("is not text in UTF-8" in printed) == (text in NOT_UTF8)
        if text in TEXTS:
            assert prompts[0].rstrip("\n") == "thé\ncafé, noir\neau"
            assert prompts[1:] == ["thé", "café, noir", "eau"]
    assert "--prompt is not text" in command(*words, "--prompt", "th\udce9", status=1)


def test_the_examples_labels():
    source = """#include "labels.h"
    int main(void) {
      char label[LABEL_SIZE];
      for (int i = 0; i < 3 && read_label("labels.txt", i, 3, label); ++i) puts(label);
    }"""
    compiling = ["cc", f"-I{ROOT}/examples/classify/native", "-xc", "-", "-o", "labels"]
    subprocess.run(compiling, input=source, text=True, check=True)
    for text in [*TEXTS, b"too\nfew"]:
        Path("labels.txt").write_bytes(text)
        result = subprocess.run("./labels", capture_output=True)
        assert result.stdout.decode() == "thé\ncafé, noir\neau\n" * (text in TEXTS)
    assert b"needs 3 lines" in result.stderr


def test_export_takes_inputs_by_name(command):
    Path("mon modèle.py").write_text(
        "import torch\n"
        "class Model(torch.nn.Module):\n"
        "    def forward(self, x, y): return x - y\n"
        "def build(): return Model()\n"
    )
    np.savez("é.npz", y=X[0], x=X.astype(">f4", "F"))
    command("export", "mon modèle.py:build", "--input", "é.npz", "--weights", "à é.ptd")
    inputs = depute.load("build.pte", weights="à é.ptd").meta().inputs
    assert [(meta.name, meta.shape) for meta in inputs] == [("x", (2, 3)), ("y", (3,))]


@pytest.mark.parametrize("example", ["(x,), {'scale': 10.0, 'flip': True}", "(None, 10.0, True)"])
def test_input_replaces_only_the_examples_tensors(command, example):
    Path("model.py").write_text(
        "import torch\n"
        "class Model(torch.nn.Module):\n"
        "    def forward(self, x, scale=1.0, flip=False): return (-x if flip else x) * scale\n"
        f"def build(x=torch.ones(1)): return Model(), {example}\n"
    )
    np.save("x.npy", X)
    command("export", "model.py:build", "--input", "x.npy", "-p", "none")
    np.testing.assert_array_equal(depute.load("build.pte").run(X, 10.0, True)[0], -10 * X)


def test_calibration_takes_either_byte_order():
    np.savez("samples.npz", X.astype(">f4", "F"))
    samples = Inputs([torch.ones(1, 3)], {}, ["x"]).samples("samples.npz")
    np.testing.assert_array_equal(torch.cat([x for (x,) in samples]), X)


def test_a_transformers_config_is_read_once(command, monkeypatch):
    import transformers

    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=9, num_hidden_layers=0, **sizes)
    transformers.BertModel(config).save_pretrained("mon bért")
    reads, kind = [], transformers.PretrainedConfig
    read = kind._dict_from_json_file.__func__
    counted = classmethod(lambda cls, file: reads.append(file) or read(cls, file))
    monkeypatch.setattr(kind, "_dict_from_json_file", counted)
    ids = np.ones((1, 3), int)
    np.savez("in.npz", token_type_ids=ids, input_ids=ids)
    command("export", "hf:mon bért", "--input", "in.npz", "-p", "none", "--no-check")
    assert len(reads) == 1
    names = [meta.name for meta in depute.load("mon bért.pte").meta().inputs]
    assert names == ["input_ids", "token_type_ids"]


def test_a_name_that_the_terminal_cannot_show():
    name = shutil.copy(MODEL, "é \udce9.pte")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    printed = subprocess.check_output(["depute", "inspect", name], env=environment)
    assert printed.startswith(rb"\xe9 \udce9.pte: ")


def test_inspect_does_not_print_a_whole_tokenizer(command):
    printed = command("inspect", RELEASED / "llm_v1.pte")
    assert " characters)" in printed and max(map(len, printed.split("\n"))) < 400


def test_a_text_that_starts_with_pk_is_no_archive():
    Path("note.txt").write_text("PKI certificates expire")
    assert not _reading.holds_arrays("note.txt")

"""The C++ run-time half, loaded as Python loads it on a Mac, against the mock of Core ML.

test_native_builds.py runs this file again under AddressSanitizer.
"""

import ctypes
import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import depute
from depute.format import pte
from depute_coreml import archive
from depute_coreml.package import Package
from tests import RELEASED
from tests.backends.coreml.support import blobs, export, package, with_blob
from tests.helpers.builds import check
from tests.helpers.common import Fn, assert_close, at_page_start
from tests.llm import tiny

X = at_page_start(np.linspace(-1, 1, 32, dtype="f").reshape(2, 16))
ONES = np.ones(2, "f")
STATEFUL = RELEASED / "coreml_v1.pte"
N = torch.export.Dim("n", min=1, max=16)
MODEL_ERRORS = [0, 1, 3, 4, 5, 6, 7, 8, 9, 10, 11]  # every MLModelError
COMPILE, LOAD = "compileModelAtURL:error:", "modelWithContentsOfURL:configuration:error:"
PREDICT = "predictionFromFeatures:options:error:"
PREDICT_WITH_STATE = "predictionFromFeatures:usingState:options:error:"
MAKE_ARRAY = "initWithDataPointer:shape:dataType:strides:deallocator:error:"


@pytest.fixture(scope="module")
def linear():
    torch.manual_seed(0)
    model, x = nn.Linear(16, 16), torch.from_numpy(X)
    program = export(model, (x,), precision="fp32", minimum_deployment_target="iOS15")
    program.expected = model(x)
    return program


def entries(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_run_copies_neither_its_input_nor_its_output(device, linear):
    assert_close(device.load(linear).run(X), linear.expected)
    assert device.events("input") == [str(X.ctypes.data)]
    # It is a violation to read an array whose backing was used.
    assert len(device.events("backing")) == 1


@pytest.mark.parametrize(
    ("settings", "refusals"),
    [({"backings": "ignore"}, 0), ({"backings": "refuse"}, 1), ({"ios": 15.4}, 0)],
)
def test_padded_outputs_are_copied_if_backings_are_not_used(device, linear, settings, refusals):
    device.set(**settings)
    module = device.load(linear)
    for _ in range(2):
        assert_close(module.run(X), linear.expected)
    assert not device.events("backing") and len(device.events("refused")) == refusals


@pytest.mark.parametrize("target", ["iOS15", "iOS18"])
def test_dtypes_that_core_ml_lacks_and_scalars_are_converted(device, target):
    def mixed(self, half, ids, keep, gain, small):
        y = torch.where(keep, self.table[ids] * gain, half.float())
        return y.half(), y.argmax(-1), y > 0, y.sum(), small.float()

    inputs = (
        torch.randn(3, 4).half(),
        torch.tensor([4, 0, 2]),
        torch.rand(3, 4) < 0.5,
        torch.tensor(0.5),
        torch.tensor([0, 200, 255], dtype=torch.uint8),
    )
    program = export(Fn(mixed, table=torch.randn(5, 4)), inputs, minimum_deployment_target=target)
    assert not program.report.fallbacks
    module = device.load(program)
    for got, want in zip(module(*inputs), depute.load(program.buffer)(*inputs), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    with pytest.raises(depute.InputError, match="holds 4294967296; Core ML's integers have 32"):
        module(inputs[0], torch.tensor([1, 2**32, 0]), *inputs[2:])


def test_ranged_shapes_and_a_size_as_an_input(device):
    model = Fn(lambda x, y: (x.round(), y.expand(x.shape[0] * 2, -1) + 1))
    y = torch.tensor([[1.0, 2.0]])
    sized = device.load(export(model, (torch.randn(3, 2), y), {"args": ({0: N}, None)}))
    ranged = device.load(export(nn.ReLU(), (torch.ones(3, 2),), [{0: N}], precision="fp32"))
    for rows in (1, 16, 3):
        x = torch.randn(rows, 2)
        assert_close(sized.run(x, y), model(x, y))
        assert_close(ranged.run(x), x.relu())


def test_enumerated_shapes(device):
    listed = {"input": [(2, 4), (7, 4)]}
    program = export(
        nn.ReLU(), (torch.ones(2, 4),), [{0: N}], enumerated_shapes=listed, precision="fp32"
    )
    module, x = device.load(program), torch.randn(7, 4)
    for rows in (7, 2):
        assert_close(module.run(x[:rows]), x[:rows].relu())
    with pytest.raises(depute.InputError, match=r"\(3, 4\), but enumerated_shapes gave \[\(2, 4\)"):
        module.run(x[:3])


def test_the_released_file_keeps_its_state_in_place(device):
    # A run that failed for its backing could not be repeated, so none must be offered.
    device.set(backings="refuse")
    module, other = device.load(STATEFUL), device.load(STATEFUL)
    assert [module(ONES).tolist() for _ in range(3)] == [[4, 6], [6, 8], [8, 10]]
    assert len(device.events("write")) == 1
    assert other(ONES).tolist() == [4, 6]


@pytest.mark.parametrize("start", [0.0, 3.0])
def test_methods_share_a_buffer_until_a_reset(device, start):
    initial, x = torch.full((2, 3), start), torch.arange(6.0).reshape(2, 3)
    method = torch.export.export(Fn(lambda s, x: s.tötal.add_(x) * 2, tötal=initial.clone()), (x,))
    module = device.load(export({"forward": method, "again": method}, ()))
    for _ in range(2):
        for runs, name in enumerate(["forward", "again", "again", "forward"], 1):
            assert_close(module.run(x, method=name), (initial + runs * x) * 2)
        module.reset()
    assert len(device.events("compile")) == 1


@pytest.mark.slow
def test_a_language_model_generates_with_its_cache_as_state(device):
    program = depute.llm.export(tiny.model("llama2"), partitioners=["coreml"], context=32)
    assert any(Package(blob.data).states for blob in blobs(program))
    native, stand_in = device.load(program, depute.llm.load), depute.llm.load(program.buffer)
    for prompt in ([5, 6, 7, 8, 9], [5, 6, 20]):
        assert tiny.generated(native, prompt, 8) == tiny.generated(stand_in, prompt, 8)
    assert len(device.events("input")) >= 16


def test_compute_units_come_from_the_option_or_else_the_file(device, linear, caplog):
    for units in ("cpu_only", "cpu_and_gpu", "all", "cpu_and_ne"):
        device.load(linear, compute_units=units)
    assert device.events("load") == ["0", "1", "2", "3"]
    contents = pte.parse(memoryview(linear.buffer))
    (spec,) = (s for s in contents.plans[0].delegates[0].compile_specs if s.key == "compute_units")
    spec.value = b"cpu_and_ne"
    device.load(file := b"".join(pte.serialize(contents)))
    device.set(ios=15.4)
    device.load(file)
    assert device.events("load")[4:] == ["3", "2"] and "cpu_and_ne needs iOS 16" in caplog.text
    spec.value = b"abacus"
    with pytest.raises(depute.LoadError, match="compute units that Core ML lacks"):
        device.load(b"".join(pte.serialize(contents)))


def test_a_model_is_compiled_once_and_again_if_its_entry_is_damaged(device, linear, tmp_path):
    for _ in range(2):
        device.load(linear)
    (entry,) = (tmp_path / "cache/coreml").iterdir()
    assert entry.name == f"{package(linear).digest}-{os.uname().release}.mlmodelc"
    assert len(device.events("compile")) == 1
    (entry / "model.mlmodel").unlink()
    assert_close(device.load(linear).run(X), linear.expected)
    assert len(device.events("compile")) == 2 and entries(entry.parent) == [entry.name]


def test_the_cache_may_be_elsewhere_or_nowhere(device, linear, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    device.load(linear, cache="~/own/folder")
    assert len(entries(tmp_path / "own/folder")) == 1
    with pytest.raises(depute.Error, match="cannot keep the compiled model"):
        device.load(linear, cache=str(tmp_path / "mock.log/inside"))
    monkeypatch.setenv("DEPUTE_CACHE", "")
    monkeypatch.setenv("TMPDIR", str(temporary := tmp_path / "temporary"))
    temporary.mkdir()
    module = device.load(linear)
    assert_close(module.run(X), linear.expected)
    assert entries(temporary)
    del module
    assert not entries(temporary)


def test_processes_compile_and_threads_run_one_model_at_once(device, linear, tmp_path):
    linear.save(file := tmp_path / "linear.pte")
    command = ["depute-run", file, "--plugin", device.plugin]
    with ThreadPoolExecutor(4) as pool:
        printed = set(pool.map(lambda _: check(*command).splitlines()[0], range(4)))
    assert len(printed) == 1 and len(entries(tmp_path / "cache/coreml")) == 1
    modules = [device.load(linear) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(lambda module: module.run(X), modules * 4):
            assert_close(results, linear.expected)


@pytest.mark.parametrize(
    ("selector", "error"),
    [
        (COMPILE, depute.Unavailable),
        (LOAD, depute.Unavailable),
        (MAKE_ARRAY, depute.BackendError),
        ("initWithDictionary:error:", depute.BackendError),
        (PREDICT, depute.BackendError),
        (PREDICT_WITH_STATE, depute.BackendError),
    ],
)
def test_each_error_keeps_core_mls_message(device, linear, selector, error):
    file, x = (STATEFUL, ONES) if selector == PREDICT_WITH_STATE else (linear, X)
    said = "The mock failed here (com.apple.CoreML error {}): The cause (MockDomain error 0)"
    for fault in [*MODEL_ERRORS, "nil"]:
        device.set(fault=f"{selector} {fault}")
        with pytest.raises(error) as caught:
            device.load(file)(x)
        assert ("it gave no reason" if fault == "nil" else said.format(fault)) in str(caught.value)
    device.set(fault="")
    assert device.load(file)(x).any()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (f"{COMPILE} raise", rf"exception in \[{COMPILE}\]: The mock raised this"),
        (f"{LOAD} raise", "The mock raised this"),
        ("newState raise", "The mock raised this"),
        ("newState nil", "cannot make the model's state"),
        ("getMultiArrayForStateNamed:handler: raise", "The mock raised this"),
        ("getMutableBytesWithHandler: raise", "The mock raised this"),
        (f"{PREDICT_WITH_STATE} raise", "The mock raised this"),
        ("featureValueForName: nil", "gave no array for output_0"),
        ("multiArrayValue nil", "gave no array for output_0"),
        ("multiArrayConstraint nil", "has no array named input_0"),
        ("isAllowedValue: nil", r"input_0 has the shape \(2,\), but Core ML takes"),
        ("getBytesWithHandler: nil", "gave no access to an array"),
        ("getBytesWithHandler: short", "in only 1 bytes"),
    ],
)
def test_an_exception_or_a_missing_result_is_an_error(device, fault, message):
    device.set(fault=fault, backings="ignore")
    with pytest.raises(depute.Error, match=message):
        device.load(STATEFUL)(ONES)


@pytest.mark.parametrize(("ios", "why"), [(17, "needs iOS 18"), (15.3, "needs iOS 15.4")])
def test_an_older_system_takes_the_next_alternative(device, ios, why):
    model, inputs = nn.ReLU(), (torch.ones(2),)
    program = depute.combine([export(model, inputs), depute.export(model, inputs, partitioners=[])])
    assert device.load(program).alternative == 0
    shutil.rmtree(os.environ["DEPUTE_CACHE"])
    device.set(ios=ios)
    module = device.load(program)
    assert module.alternative == 1 and why in module.skipped[0]
    assert module(ONES).tolist() == [1, 1]


def edit_index(blob, edit):
    index, size = json.JSONDecoder().raw_decode(bytes(blob)[::-1].decode(errors="replace"))
    edit(index["nodes"])
    return bytes(blob[:-size]) + json.dumps(index).encode()[::-1]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        *(
            (lambda nodes, name=name: nodes[-1]["children"].update({name: 0}), "plain file name")
            for name in ("..", ".", "", "../out", "a\\b", "a\0b")
        ),
        (lambda nodes: nodes[-1]["children"].update(loop=len(nodes) - 1), "not a tree"),
        (lambda nodes: nodes[-1]["children"].update(far=99), "not a tree"),
        (lambda nodes: nodes.clear(), "not a tree"),
        (lambda nodes: nodes[0]["dataRegion"].update(offset=2**64 - 1), "lies outside"),
        (lambda nodes: nodes[0]["dataRegion"].update(size=-1), "malformed"),
        (lambda nodes: nodes[0].update(kind=json.loads("[" * 99 + "]" * 99)), "malformed"),
        (lambda nodes: nodes[-1]["children"].pop("metadata.json"), "lacks metadata.json"),
    ],
)
def test_a_damaged_index_is_refused(device, linear, edit, message):
    with pytest.raises(depute.LoadError, match=message):
        device.load(with_blob(linear.buffer, edit_index(blobs(linear)[0].data, edit)))
    assert not device.events("compile")


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        ("metadata.json", b"edited_", b"depute_0", "do not match their checksum"),
        ("metadata.json", b'["input_0"]', b"[]", "do not match its call"),
        ("metadata.json", b"output_0", b"other", "has no array named other"),
        ("metadata.json", b"output_0", b"\xff", "not UTF-8"),
        ("depute/state.json", b'"version": 1', b'"version": 2', "upgrade depute-coreml"),
        ("depute/state_0", b"\0<", b"", "has the wrong size"),
    ],
)
def test_files_that_disagree_are_refused(device, path, old, new, message):
    files = {name: bytes(data) for name, data in archive.unpack(blobs(STATEFUL)[0].data).items()}
    files["metadata.json"] = files["metadata.json"].replace(b"depute_", b"edited_")
    assert old in files[path]
    files[path] = files[path].replace(old, new)
    with pytest.raises(depute.Error, match=message):
        device.load(with_blob(STATEFUL.read_bytes(), archive.pack(files)))(ONES)


@pytest.mark.parametrize("count", [100, pytest.param(5000, marks=pytest.mark.slow)])
def test_random_damage_gives_an_error_or_the_right_answer(device, count):
    file, blob, generator = STATEFUL.read_bytes(), bytes(blobs(STATEFUL)[0].data), random.Random(0)
    used = [index for index, byte in enumerate(blob) if byte]
    refused = 0
    for trial in range(count):
        at = generator.choice(used)
        byte = bytes([generator.choice(b'\0\xff"\\{}[],: 019u')])
        damaged = blob[:at] + byte + blob[at + 1 :] if trial % 4 else blob[:at]
        try:
            assert device.load(with_blob(file, damaged))(ONES).tolist() == [4, 6]
        except depute.Error:
            refused += 1
    assert refused > count / 2


def test_the_mock_catches_each_kind_of_mistake(device):
    objc = device.library
    for name in ("objc_getClass", "sel_registerName", "objc_msgSend", "objc_autoreleasePoolPush"):
        getattr(objc, name).restype = type("Pointer", (ctypes.c_void_p,), {})

    def send(receiver, selector, *arguments):
        receiver = objc.objc_getClass(receiver) if isinstance(receiver, bytes) else receiver
        return objc.objc_msgSend(receiver, objc.sel_registerName(selector), *arguments)

    send(b"NSString", b"new")
    pool = objc.objc_autoreleasePoolPush()
    borrowed, owned = send(b"NSString", b"stringWithUTF8String:", b"a"), send(b"NSArray", b"new")
    send(borrowed, b"count")
    send(b"NSURL", b"fileURLWithPath:", owned)
    send(b"NSURL", b"fileURLWithPath:", None)
    objc.objc_release(borrowed)
    objc.objc_release(owned)
    send(owned, b"count")
    send(send(b"NSArray", b"alloc"), b"count")
    objc.objc_autoreleasePoolPop(pool)
    expected = ["no autorelease pool", "does not recognize", "not of the class", "not nullable"]
    expected += ["does not own", "after its last reference", "exactly one init", "has leaked"]
    for part, violation in zip(expected, device.events("violation"), strict=True):
        assert part in violation
    device.clear()

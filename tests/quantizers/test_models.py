"""Whole models: their size, and their accuracy on real data."""

import numpy as np
import pytest
import torch

import depute
from benchmarks import int8
from benchmarks.workloads import WORKLOADS
from tests.quantizers.support import assert_all_int8, quantized

SENTENCES = [
    "The ferry leaves the harbour at seven, unless there is fog.",
    "Preheat the oven, and butter a shallow dish.",
    "Interest rates rose for the third time this year.",
    "My laptop will not wake from sleep when the monitor is plugged in.",
    "Who wrote Middlemarch?",
    "She scored twice in the second half, and the crowd went wild.",
    "Mitochondria turn sugar and oxygen into the energy that a cell can use, and have genes of "
    "their own.",
    "Thanks!",
]


@pytest.mark.parametrize("name", ["mobilenet_v2", pytest.param("resnet50", marks=pytest.mark.slow)])
def test_a_convolutional_network_is_all_int8(name):
    model, inputs = WORKLOADS[name]()
    captured = torch.export.export(model, inputs)
    exported = assert_all_int8(depute.quantize(captured, quantizer="xnnpack", calibration=[inputs]))
    assert len(exported.buffer) <= 0.3 * len(depute.export(captured, check=False).buffer)


@pytest.mark.slow
def test_minilm_keeps_its_embeddings():
    from transformers import AutoTokenizer

    model, _ = WORKLOADS["minilm"]()
    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    inputs = tokens["input_ids"], tokens["attention_mask"]
    program = depute.export(depute.quantize(model, inputs, quantizer="xnnpack:int8-dynamic"))
    assert not [f for f in program.report.fallbacks if "linear" in f.op or "quantize" in f.op]
    states = torch.as_tensor(depute.load(program.buffer).run(*inputs)[0]), model(*inputs)
    cosine = torch.cosine_similarity(*((x * inputs[1][..., None]).sum(1) for x in states))
    print(f"least cosine: {cosine.min():.4f}")
    assert cosine.min() >= 0.98


def crops(names, count):
    """Of the photographs that come with scikit-image: the whole of each, and random parts."""
    photographs = pytest.importorskip("skimage.data", reason="it ships the photographs")
    random = np.random.default_rng(0)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    for name in names.split():
        pixels = getattr(photographs, name)()
        pixels = np.atleast_3d(pixels[0] if isinstance(pixels, tuple) else pixels)
        image = torch.tensor(pixels).permute(2, 0, 1).expand(3, -1, -1) / 255
        for i in range(count):
            side = int(min(image.shape[1:]) * (random.uniform(0.5, 1) if i else 1))
            top, left = (random.integers(size - side + 1) for size in image.shape[1:])
            part = image[None, :, top : top + side, left : left + side]
            scaled = torch.nn.functional.interpolate(part, 224, mode="bilinear", antialias=True)
            yield (((scaled - mean) / std).contiguous(),)


@pytest.mark.slow
def test_resnet50_agrees_with_fp32_as_often_as_executorch(tmp_path):
    pytest.importorskip("executorch", reason="it is the peer")
    model, _ = WORKLOADS["resnet50"]()
    data = list(crops("astronaut rocket immunohistochemistry coins grass", 4))
    unseen = list(
        crops("chelsea coffee stereo_motorcycle camera hubble_deep_field brick clock", 30)
    )
    captured = torch.export.export(model, data[0])
    files = [
        depute.export(captured, check=False).buffer,
        depute.export(quantized(model, data)).buffer,
        int8.export_executorch(captured, data[0], tmp_path, False, data)(),
    ]
    modules = [depute.load(file) for file in files]
    exact, ours, theirs = (np.array([m.run(*x)[0].argmax() for x in unseen]) for m in modules)
    agreed = [int((picked == exact).sum()) for picked in (ours, theirs)]
    print(f"of {len(unseen)}, depute and ExecuTorch agree with fp32 on {agreed}")
    assert agreed[0] >= agreed[1]

"""Pretrained models on every backend: how each is partitioned, its file's size, and its accuracy.

`python -m benchmarks.backends FOLDER` prints the table of docs/backends.md. The emulators take
hours, so each row is kept in FOLDER once it is measured, and a second call goes on from there.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import depute
from benchmarks.language import public_domain_text
from benchmarks.workloads import FirstOutput

# Each backend's scheme for a convolutional network, and for a transformer. None is floating point.
SCHEMES = {
    "xnnpack": ("int8", "int8-dynamic"),
    "openvino": ("int8", "int8-weights"),
    "vulkan": (None, "int8-weights"),
    "coreml": (None, None),
    "mps": (None, "int8-groups"),
    "qualcomm": ("8a8w", "16a8w"),
    "mediatek": ("A8W8", "A16W8"),
    "arm": ("int8", "16a8w"),
    "cadence": ("int8", "int8"),
}
# Accuracy is measured on each model's last sample, which export and calibration never see.
_PHOTOGRAPHS = ("astronaut", "coffee", "rocket", "hubble_deep_field", "retina", "camera", "chelsea")
_HEADER = ("Model", "Backend", "Scheme", "Partitions", "Delegated", "File", "Cosine", "SNR")

Samples = list[tuple[torch.Tensor, ...]]


def _verses(count: int) -> list[str]:
    return [line for line in public_domain_text().splitlines() if len(line) > 120][:count]


def _classifier(repo: str) -> tuple[torch.nn.Module, Samples]:
    import transformers as hf
    from PIL import Image
    from skimage import data

    processor = hf.AutoImageProcessor.from_pretrained(repo)
    images = (Image.fromarray(getattr(data, name)()).convert("RGB") for name in _PHOTOGRAPHS)
    samples: Samples = [(processor(image, return_tensors="pt").pixel_values,) for image in images]
    model = hf.AutoModelForImageClassification.from_pretrained(repo)
    return FirstOutput(model, "pixel_values"), samples


def _minilm() -> tuple[torch.nn.Module, Samples]:
    import transformers as hf

    repo, names = "sentence-transformers/all-MiniLM-L6-v2", ("input_ids", "attention_mask")
    settings = {"padding": "max_length", "max_length": 64, "truncation": True}
    encoded = hf.AutoTokenizer.from_pretrained(repo)(_verses(17), return_tensors="pt", **settings)
    samples: Samples = list(zip(*(encoded[name].split(1) for name in names), strict=True))
    return FirstOutput(hf.AutoModel.from_pretrained(repo), *names), samples


def _whisper_encoder() -> tuple[torch.nn.Module, Samples]:
    """The inputs are verses that flite speaks, in several voices."""
    import transformers as hf

    extractor, samples = hf.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny"), []
    for verse, voice in zip(_verses(4), ("slt", "rms", "kal16", "awb"), strict=True):
        with tempfile.NamedTemporaryFile(suffix=".wav") as file:
            subprocess.run(["flite", "-voice", voice, "-t", verse, "-o", file.name], check=True)
            with wave.open(file.name) as sound:
                levels = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 2**15
        samples.append(
            (extractor(levels, sampling_rate=16000, return_tensors="pt").input_features,)
        )
    encoder = hf.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return FirstOutput(encoder, "input_features"), list(samples)


MODELS: dict[str, Callable[[], tuple[torch.nn.Module, Samples]]] = {
    "resnet50": lambda: _classifier("microsoft/resnet-50"),
    "vit": lambda: _classifier("google/vit-base-patch16-224"),
    "minilm": _minilm,
    "whisper_encoder": _whisper_encoder,
}


@torch.no_grad()
def measure(name: str, backend: str) -> list[str]:
    """Export one model for one backend, run the file, and return the cells of its row."""
    model, (*calibration, judged) = MODELS[name]()
    exported, example = model.eval(), calibration[0]
    if scheme := SCHEMES[backend][name != "resnet50"]:
        settings: Any = {"quantizer": f"{backend}:{scheme}", "calibration": calibration}
        try:
            exported = depute.quantize(model, example, **settings)
        except depute.AccuracyError:
            exported = depute.quantize(model, example, min_snr_db=-100, **settings)
            scheme += ", refused by default"
    # The file is run below, so export's accuracy check would only repeat the emulator's work.
    program = depute.export(exported, example, partitioners=[backend], check=False)
    got = torch.as_tensor(depute.load(program.buffer).run(*judged)[0]).double().flatten()
    want, report = model(*judged).double().flatten(), program.report
    return [
        scheme or "float",
        str(len(report.partitions)),
        f"{report.delegated_fraction:.1%}",
        f"{len(program.buffer) / 2**20:.1f} MiB",
        f"{torch.cosine_similarity(got, want, 0):.4f}",
        f"{20 * (want.norm() / (got - want).norm()).log10():.1f} dB",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--backends", nargs="+", choices=SCHEMES, default=list(SCHEMES))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print(f"| {' | '.join(_HEADER)} |\n|---|---|---|--:|--:|--:|--:|--:|")
    status = 0
    for name in options.models:
        for backend in options.backends:
            path = options.folder / f"{name}-{backend}.json"
            try:
                cells = json.loads(path.read_text()) if path.exists() else measure(name, backend)
                path.write_text(json.dumps(cells))
            except depute.Error as error:
                cells, status = [f"fails: {str(error).splitlines()[0]}"], 1
            print(f"| {' | '.join([name, backend, *cells])} |", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())

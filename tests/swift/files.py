"""Writes the files that the Swift tests read. `python -m tests.swift.files FOLDER` does it by hand.

expected.json has what PyTorch, or depute's Python API, gives for the same files and inputs.
"""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from PIL import Image
from torch import nn
from torch._higher_order_ops import while_loop
from torch.export import Dim

import depute
from tests import RELEASED
from tests.helpers.builds import check
from tests.helpers.common import Fn
from tests.helpers.manual import blocks
from tests.llm import tiny
from tests.tasks.support import SIZES, WORDS, bert, saved, word_pieces
from tests.tasks.test_image_chat import TEMPLATE
from tests.tasks.test_images import CAT, LABELS, PROCESSORS, vit
from tests.tasks.test_speech import chord

TEXT = "The cat, naïve 東 dog!"
LAYERS = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
TWO_SIDES = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in LAYERS.items()}


def export_modules(folder: Path) -> dict[str, Any]:
    def kinds(self: Any, x: Any, scale: float, mode: str, flag: bool) -> Any:
        return self.runs.add_(1).clone(), x.add_(1) * scale, x.shape[0], None, 0.5, True

    def count(limit: Any) -> Any:
        return while_loop(lambda i: i < limit, lambda i: (i + 1,), (torch.tensor(0),))

    for name, model, inputs in [
        ("kinds", Fn(kinds, runs=torch.tensor([0])), (torch.ones(3), 2.5, "fast", True)),
        ("count", Fn(count), (torch.tensor(3),)),
        ("random", Fn(lambda x: torch.rand_like(x)), (torch.ones(3),)),
    ]:
        depute.export(model, inputs, partitioners=[]).save(folder / f"{name}.pte")

    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 5)).eval()
    image, shapes = torch.randn(2, 3, 8, 8), [{0: Dim("batch", min=2, max=4)}]
    program = depute.export(net, (image,), partitioners=["xnnpack"], dynamic_shapes=shapes)
    assert not program.report.fallbacks
    program.save(folder / "net.pte")
    program.save(folder / "apart.pte", weights=folder / "apart.ptd")
    return {"image": image.flatten().tolist(), "logits": net(image).flatten().tolist()}


def export_task(folder: Path, name: str, checkpoint: Path | str, **settings: Any) -> Any:
    depute.tasks.export(checkpoint, partitioners=["xnnpack"], **settings).save(folder / name)
    return depute.pipeline(folder / name)


def export_image_tasks(folder: Path, scratch: Path) -> dict[str, Any]:
    processor = PROCESSORS["stretched"]()
    classifier = export_task(folder, "classifier.pte", vit(scratch / "a", processor))
    encoder = export_task(folder, "image_encoder.pte", vit(scratch / "b", processor, hf.ViTModel))

    stages = {"hidden_sizes": [8, 8], "num_attention_heads": [1, 1], "depths": [1, 1]}
    stages |= {"sr_ratios": [2, 1], "num_encoder_blocks": 2, "decoder_hidden_size": 8}
    config = hf.SegformerConfig(**stages, initializer_range=0.5, **LABELS)
    processor = hf.SegformerImageProcessorPil(size={"height": 48, "width": 64})
    checkpoint = saved(scratch / "c", hf.SegformerForSemanticSegmentation, config, processor)
    masks = export_task(folder, "segmenter.pte", checkpoint)(CAT)

    backbone = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], out_indices=[1])
    config = hf.DetrConfig(
        backbone_config=backbone, d_model=16, num_queries=5, init_std=0.3, **TWO_SIDES, **LABELS
    )
    processor = hf.DetrImageProcessorPil(size={"shortest_edge": 80, "longest_edge": 160})
    checkpoint = saved(scratch / "d", hf.DetrForObjectDetection, config, processor)
    return {
        "classes": classifier(CAT, top_k=3),
        "imageEmbedding": np.ravel(encoder(CAT)).tolist(),
        "areas": {x["label"]: int(np.count_nonzero(x["mask"])) for x in masks},
        "objects": export_task(folder, "detector.pte", checkpoint)(CAT, threshold=0.01),
    }


def export_text_tasks(folder: Path, scratch: Path) -> dict[str, Any]:
    embedder = export_task(folder, "embedder.pte", bert(scratch / "e", hf.BertModel))
    settings = {"id2label": dict(enumerate(["I-LOC", "B-PER", "I-PER", "B-LOC", "O"]))}
    kind = hf.BertForTokenClassification
    checkpoint = bert(scratch / "f", kind, initializer_range=0.1, **settings)
    entities = export_task(folder, "tagger.pte", checkpoint)(TEXT, aggregation_strategy="simple")

    ids = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "decoder_start_token_id": 3}
    sizes = {"vocab_size": len(WORDS), "d_model": 16, "max_position_embeddings": 96}
    config = hf.BartConfig(**sizes, init_std=0.5, **TWO_SIDES, **ids)
    checkpoint = saved(scratch / "g", hf.BartForConditionalGeneration, config, word_pieces())
    rewriter = export_task(folder, "rewriter.pte", checkpoint)

    shutil.copy(RELEASED / "task_v1.pte", folder / "reranker.pte")
    shutil.copy(RELEASED / "llm_v2.pte", folder / "tiny_chat.pte")
    pair = {"text": "a cat", "text_pair": "the dog"}
    model = depute.llm.load(folder / "tiny_chat.pte")
    return {
        "text": TEXT,
        "textEmbedding": embedder.encode([TEXT])[0].tolist(),
        "entities": [[x["entity_group"], TEXT[x["start"] : x["end"]]] for x in entities],
        "rewritten": rewriter(TEXT, max_new_tokens=8, num_beams=2),
        "ranks": depute.pipeline(folder / "reranker.pte")(pair, top_k=2),
        "continuation": str(model.generate("Hello", max_tokens=12)),
    }


def export_speech_task(folder: Path, scratch: Path) -> dict[str, Any]:
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABC"]
    vocabulary = scratch / "vocab.json"
    vocabulary.write_text(json.dumps({t: i for i, t in enumerate(tokens)}))
    layers = {"conv_dim": [8, 8], "conv_kernel": [10, 160], "conv_stride": [5, 140]}
    config = hf.Wav2Vec2Config(
        vocab_size=8, num_conv_pos_embeddings=4, num_conv_pos_embedding_groups=2, **layers, **SIZES
    )
    companions = hf.Wav2Vec2CTCTokenizer(vocabulary), hf.Wav2Vec2FeatureExtractor()
    checkpoint = saved(scratch / "h", hf.Wav2Vec2ForCTC, config, *companions)
    ours = export_task(folder, "speech.pte", checkpoint, length=(1, 3))
    chord(8000).repeat(2).tofile(folder / "stereo_8000.f32")
    return {"transcript": ours({"raw": chord(8000), "sampling_rate": 8000})["text"]}


def export_whisper(folder: Path) -> dict[str, Any]:
    whisper = export_task(folder, "whisper.pte", "openai/whisper-tiny")
    sound = {"raw": chord(8000), "sampling_rate": 8000}
    choices = [{}, {"language": "ja"}, {"language": "ja", "task": "translate"}]
    timed = whisper(sound, return_timestamps=True)["chunks"]
    return {
        "whispered": [whisper(sound, generate_kwargs=settings)["text"] for settings in choices],
        "times": [time for chunk in timed for time in chunk["timestamp"]],
    }


def export_image_chat(folder: Path, scratch: Path) -> dict[str, Any]:
    (tokenizer := tiny.tokenizer()).add_special_tokens({"additional_special_tokens": ["<image>"]})
    sees = hf.CLIPVisionConfig(**SIZES | {"num_hidden_layers": 2}, image_size=16, patch_size=8)
    speaks = tiny.model("llama2", vocab_size=259).config
    config = hf.LlavaConfig(vision_config=sees, text_config=speaks, image_token_index=258)
    images = hf.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16)
    processor = hf.LlavaProcessor(
        images, tokenizer, 8, "default", TEMPLATE, num_additional_image_tokens=1
    )
    checkpoint = saved(scratch / "i", hf.LlavaForConditionalGeneration, config, processor)
    depute.tasks.export_image_chat(checkpoint).save(file := folder / "image_chat.pte")
    chat = depute.llm.load(file).chat()
    first = str(chat.send("What is it?", image=CAT, max_tokens=8))
    return {"seen": [first, str(chat.send("More", max_tokens=8))]}


def export_as_in_the_manual(folder: Path, name: str, backend: str | None = None) -> None:
    """Run the command of docs/ios.md that writes the file `name`, perhaps for another backend."""
    commands = "".join(blocks("docs/ios.md", "sh"))
    (command,) = re.findall(rf"^depute export .* -o {name}$", commands, re.M)
    check(*command.split(), *(["-p", backend] if backend else []), cwd=folder)


def write_files(folder: Path) -> None:
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    # Linux has no ImageIO, so the tests read a PPM file, whose pixels are plain bytes.
    CAT.save(folder / "cat.ppm")
    upright = Image.Exif()
    upright[0x0112] = 6  # The orientation: turn it clockwise to view it.
    CAT.rotate(90, expand=True).save(folder / "cat.jpg", quality=95, exif=upright)
    shutil.copy(RELEASED / "coreml_v1.pte", folder)
    expected = export_modules(folder) | export_whisper(folder)
    with tempfile.TemporaryDirectory() as scratch:
        for export in (
            export_image_tasks,
            export_text_tasks,
            export_speech_task,
            export_image_chat,
        ):
            expected |= export(folder, Path(scratch))
    (folder / "expected.json").write_text(json.dumps(expected))
    for name in ("photo.pte", "chat.pte"):
        export_as_in_the_manual(folder, name, "xnnpack")


if __name__ == "__main__":
    write_files(Path(sys.argv[1]))

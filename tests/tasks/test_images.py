"""The tasks that take an image, against transformers on photographs."""

import numpy as np
import pytest
import transformers as hf
from PIL import Image
from skimage import data

import depute
from depute.tasks import images
from tests.tasks.support import SIZES, assert_answers, saved

CAT, ROCKET = (
    Image.fromarray(data.chelsea()),
    Image.fromarray(data.rocket()).rotate(90, expand=True),
)
LABELS = {"id2label": dict(enumerate("abcdef"))}
SQUARE = {"height": 32, "width": 32}
PROCESSORS = {
    "stretched": lambda: hf.ViTImageProcessorPil(size=SQUARE),
    "cropped": lambda: hf.BitImageProcessorPil(size={"shortest_edge": 37}, crop_size=SQUARE),
    "by a share": lambda: hf.ConvNextImageProcessorPil(size={"shortest_edge": 32}, resample=1),
}


def vit(folder, processor, kind=hf.ViTForImageClassification):
    config = hf.ViTConfig(
        image_size=32, patch_size=8, **SIZES | {"initializer_range": 0.1}, **LABELS
    )
    return saved(folder, kind, config, processor)


@pytest.mark.parametrize("processor", PROCESSORS)
def test_classification_uses_the_models_own_processor(tmp_path, processor):
    folder = vit(tmp_path, PROCESSORS[processor]())
    ours = depute.pipeline(depute.tasks.export(folder).buffer)
    theirs = hf.pipeline("image-classification", str(folder))
    ROCKET.save(path := tmp_path / "rocket.png")
    for image in (CAT, str(path), CAT.convert("L"), CAT.resize((9, 21))):
        assert_answers(ours(image), theirs(image))
    assert ours([np.asarray(CAT)], top_k=2) == [ours(CAT)[:2]]
    for wrong, message in [(folder / "config.json", "is no image"), (np.zeros((4, 4)), "uint8")]:
        with pytest.raises(depute.InputError, match=message):
            ours(wrong)


def test_the_check_sees_a_step_that_the_file_lacks(tmp_path, monkeypatch):
    geometry = images._geometry
    monkeypatch.setattr(
        images, "_geometry", lambda processor: geometry(processor) | {"shortest": 32}
    )
    with pytest.raises(depute.AccuracyError, match="does not do image-feature-extraction"):
        depute.tasks.export(vit(tmp_path, PROCESSORS["cropped"](), hf.ViTModel))


def test_segmentation(tmp_path):
    stages = {"num_encoder_blocks": 2, "hidden_sizes": [8, 8], "num_attention_heads": [1, 1]}
    stages |= {
        "depths": [1, 1],
        "sr_ratios": [2, 1],
        "decoder_hidden_size": 8,
        "initializer_range": 0.5,
    }
    processor = hf.SegformerImageProcessorPil(size={"height": 48, "width": 64})
    kind, config = hf.SegformerForSemanticSegmentation, hf.SegformerConfig(**stages, **LABELS)
    got = depute.pipeline(depute.tasks.export(saved(tmp_path, kind, config, processor)).buffer)(CAT)
    want = hf.pipeline("image-segmentation", str(tmp_path))(CAT)
    assert [x["label"] for x in got] == [x["label"] for x in want] and len(want) > 1
    for ours, theirs in zip(got, want, strict=True):
        assert np.mean(np.asarray(ours["mask"]) != np.asarray(theirs["mask"])) < 1e-3


def test_detection_on_images_of_any_proportions(tmp_path):
    backbone = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], out_indices=[1])
    sizes = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in
             [("layers", 1), ("attention_heads", 2), ("ffn_dim", 16)]}  # fmt: skip
    config = hf.DetrConfig(
        backbone_config=backbone, d_model=16, num_queries=5, init_std=0.3, **sizes, **LABELS
    )
    processor = hf.DetrImageProcessorPil(size={"shortest_edge": 80, "longest_edge": 160})
    folder = saved(tmp_path, hf.DetrForObjectDetection, config, processor)
    ours = depute.pipeline(depute.tasks.export(folder).buffer)
    for image in (CAT, ROCKET, CAT.resize((470, 200))):
        want = hf.pipeline("object-detection", str(folder))(image, threshold=0.01)
        got = ours(image, threshold=0.01)
        assert len(want) == 5
        for a, b in zip(got, want, strict=True):
            assert a.pop("box") == pytest.approx(b.pop("box"), abs=1)
        assert_answers(got, want)
    with pytest.raises(depute.InputError, match="900 by 20 pixels, which is too narrow"):
        ours(CAT.resize((900, 20)))


@pytest.mark.parametrize("size", [(48, 48), (40, 64)])
def test_a_size_stretches_the_image_even_if_the_processor_would_crop(tmp_path, size):
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], **LABELS)
    folder = saved(tmp_path, hf.ResNetForImageClassification, config, PROCESSORS["by a share"]())
    ours = depute.pipeline(depute.tasks.export(folder, image_size=size).buffer)
    stretching = hf.ViTImageProcessorPil(size=dict(zip(SQUARE, size, strict=True)), resample=1)
    theirs = hf.pipeline("image-classification", str(folder), image_processor=stretching)
    assert_answers(ours(ROCKET), theirs(ROCKET))


def test_the_check_sees_a_missing_step_even_if_every_score_is_small(tmp_path):
    sizes = SIZES | {"initializer_range": 0.1}
    config = hf.ViTConfig(image_size=32, patch_size=8, num_labels=1000, **sizes)
    processor = hf.EfficientNetImageProcessorPil(size=SQUARE, rescale_offset=True)
    with pytest.raises(depute.AccuracyError, match="logits"):
        depute.tasks.export(saved(tmp_path, hf.ViTForImageClassification, config, processor))

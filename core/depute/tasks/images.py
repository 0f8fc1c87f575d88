"""The tasks that take an image, which is prepared as the model's own processor says."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from depute.errors import ExportError
from depute.llm.checkpoints import import_transformers
from depute.runtime.pipeline import Pipeline
from depute.tasks.base import (
    Method,
    Shapes,
    Task,
    Tensors,
    companion,
    dim,
    is_bare,
    is_for,
    named,
    scores_of,
)

# The resampling filters that the C++ runtime implements, with Pillow's number for each.
_FILTERS = {"lanczos": 1, "bilinear": 2, "bicubic": 3}
# The shortest side that a model with no fixed size is exported for.
_LEAST_SIDE = 64


def _timm_geometry(config: Any) -> dict[str, Any]:
    crop = list(config["input_size"][1:])
    size = [int(side / config["crop_pct"]) for side in crop]
    keeps_proportions = config.get("crop_mode", "center") == "center" and size[0] == size[1]
    resize = {"shortest": size[0]} if keeps_proportions else {"size": size}
    return resize | {
        "crop": crop,
        "rounds_margin": True,
        "filter": _FILTERS.get(config["interpolation"]),
    }


def _geometry(processor: Any) -> dict[str, Any]:
    """Describe how a processor resizes and crops."""
    if hasattr(processor, "data_config"):
        return _timm_geometry(processor.data_config)
    size = {key: value for key, value in dict(processor.size).items() if value}
    found: dict[str, Any] = {"filter": int(processor.resample)}
    if "shortest_edge" not in size:
        found["size"] = [size.get("height"), size.get("width")]
    elif crop_pct := getattr(processor, "crop_pct", None):
        # ConvNeXt's processor crops a small image, and stretches a large one.
        side = size["shortest_edge"]
        found |= (
            {"shortest": int(side / crop_pct), "crop": [side] * 2}
            if side < 384
            else {"size": [side] * 2}
        )
    else:
        found |= {key.removesuffix("_edge"): value for key, value in size.items()}
    if getattr(processor, "do_center_crop", False):
        found["crop"] = [processor.crop_size["height"], processor.crop_size["width"]]
    return found


def _picture(height: int, width: int) -> Any:
    """Make a test image with gradients, edges and fine detail, which exposes resizing errors."""
    from PIL import Image

    random = np.random.default_rng(0)
    layers = [
        Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)).resize((width, height), how)
        for n, how in ((3, 3), (9, 0), (200, 0))
    ]
    return Image.blend(Image.blend(layers[0], layers[1], 0.4), layers[2], 0.1)


class ImageTask(Task):
    input = "image"

    def __init__(self, model: Any, source: str, shapes: Shapes) -> None:
        super().__init__(model, source, shapes)
        self.refuse("length")
        self.processor = self.load_processor()
        self.geometry = _geometry(self.processor)
        size = shapes.image_size
        if not size and shapes.static and not self._fixed_size():
            size = (self.geometry["shortest"],) * 2
        if size and list(size) != self._fixed_size():
            self._stretch_to(*size)
        is_bounded = self._fixed_size() or "longest" in self.geometry
        if self.geometry["filter"] not in _FILTERS.values() or not is_bounded:
            raise ExportError(
                f"depute cannot resize images as {type(self.processor).__name__} does, with "
                f"{self.geometry}. Give --image-size, or export a plain forward pass with --no-task"
            )

    def load_processor(self) -> Any:
        # The top-level `transformers.AutoImageProcessor` needs torchvision; this import does not.
        import_transformers()
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        return companion(AutoImageProcessor, self.source, "image processor")

    def _fixed_size(self) -> list[int] | None:
        size = self.geometry.get("crop") or self.geometry.get("size")
        return size if size and all(size) else None

    def _stretch_to(self, height: int, width: int) -> None:
        kind, settings = type(self.processor), self.processor.to_dict()
        if hasattr(self.processor, "data_config"):
            changed = {"input_size": (3, height, width), "crop_pct": 1.0, "crop_mode": "squash"}
            self.processor = kind(
                self.processor.data_config | changed, self.model.config.architecture
            )
        else:
            if getattr(self.processor, "crop_pct", None):
                # Such a processor always crops, so give its other settings to a plain one.
                kind = import_transformers().ViTImageProcessorPil
            size = {"height": height, "width": width}
            self.processor = kind(**settings | {"size": size, "do_center_crop": False})
        self.geometry = _geometry(self.processor)

    def normalize(self, pixels: Tensor) -> Tensors:
        if config := getattr(self.processor, "data_config", None):
            scale, mean, std = 1 / 255, config["mean"], config["std"]
        else:
            p = self.processor
            scale = p.rescale_factor if p.do_rescale else 1
            mean, std = (p.image_mean, p.image_std) if p.do_normalize else (0.0, 1.0)
        mean, std = (torch.tensor(x).view(-1, 1, 1) for x in (mean, std))
        return {"pixel_values": ((pixels.permute(0, 3, 1, 2) * scale - mean) / std).contiguous()}

    def methods(self) -> dict[str, Method]:
        bounds = (_LEAST_SIDE, self.geometry.get("longest", 0))
        sides = [] if self._fixed_size() else [dim("height", bounds), dim("width", bounds)]
        return {
            "preprocess": Method(
                named(self.normalize, ["pixels"]), {"pixels": dict(enumerate(sides, 1))}
            ),
            "forward": self.forward({"pixel_values": dict(enumerate(sides, 2))}),
        }

    def settings(self) -> dict[str, Any]:
        return {"image": self.geometry, "labels": self.labels()}

    def samples(self) -> list[Any]:
        return [_picture(333, 500), _picture(997, 410)]

    def tensors(self, sample: Any) -> Tensors:
        return {
            "pixels": self.pixels_of(self.processor(sample, return_tensors="pt")["pixel_values"])
        }

    def pixels_of(self, values: Tensor) -> Tensor:
        """Recover the resized uint8 pixels from the processor's normalized output.

        The processor has no way to resize an image without normalizing it.
        """
        black, white = (
            self.normalize(torch.full((1, 1, 1, 3), level))["pixel_values"] for level in (0, 255)
        )
        pixels = (255 * (values - black) / (white - black)).round().clamp(0, 255)
        return pixels.to(torch.uint8).permute(0, 2, 3, 1).contiguous()

    def _outputs(self, sample: Any) -> Any:
        return self.model(self.processor(sample, return_tensors="pt")["pixel_values"])


class ImageClassification(ImageTask):
    name, driver = "image-classification", "classification"

    @classmethod
    def takes(cls, model: Any) -> bool:
        return is_for(model, "ForImageClassification")

    def methods(self) -> dict[str, Method]:
        scores = named(scores_of(self.model.config), ["logits"])
        return super().methods() | {"postprocess": Method(scores)}

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"top_k": 5}

    def answers(self, sample: Any, ours: Pipeline) -> tuple[Any, Any]:
        """Return both scores and logits, since a wrong logit barely moves a tiny score."""

        def answer(pipeline: Any) -> dict[str, Any]:
            def by_label(**how: str) -> list[Any]:
                found = pipeline(sample, top_k=len(self.labels()), **how)
                return sorted(found, key=lambda x: (x["label"], x["score"]))

            logits = np.array([x["score"] for x in by_label(function_to_apply="none")])
            return {"scores": by_label(), "logits": logits}

        return answer(ours), answer(self.reference())


class ImageEmbedding(ImageTask):
    name, driver = "image-feature-extraction", "embedding"

    @classmethod
    def takes(cls, model: Any) -> bool:
        return is_bare(model, "pixel_values")

    def _pooled(self, **outputs: Tensor) -> Tensors:
        """Take the model's pooled output, or else its first token."""
        if (pooled := outputs.get("pooler_output")) is None:
            pooled = outputs["last_hidden_state"][:, 0]
        return {"embedding": pooled.flatten(1).clone()}

    def methods(self) -> dict[str, Method]:
        has_pooler = "pooler_output" in self._outputs(self.samples()[0])
        pooled = named(self._pooled, ["pooler_output" if has_pooler else "last_hidden_state"])
        return super().methods() | {"postprocess": Method(pooled)}

    def answers(self, sample: Any, ours: Pipeline) -> tuple[Any, Any]:
        return ours(sample), self._pooled(**self._outputs(sample))["embedding"][0].numpy()


class ObjectDetection(ImageTask):
    name, driver = "object-detection", "detection"

    @classmethod
    def takes(cls, model: Any) -> bool:
        return is_for(model, "ForObjectDetection")

    def _objects(self, **outputs: Tensor) -> Tensors:
        """Decode boxes with the processor's own code. A threshold of -1 keeps every candidate."""
        given = import_transformers().utils.ModelOutput(outputs)
        (found,) = self.processor.post_process_object_detection(given, threshold=-1.0)
        return {name: found[name] for name in ("scores", "labels", "boxes")}

    def methods(self) -> dict[str, Method]:
        objects = named(self._objects, ["logits", "pred_boxes"])
        return super().methods() | {"postprocess": Method(objects)}

    def answers(self, sample: Any, ours: Pipeline) -> tuple[Any, Any]:
        """Compare every candidate, since a synthetic image may hold no object."""
        both = (each(sample, threshold=-1.0) for each in (ours, self.reference()))
        got, want = (
            {
                "scores": np.sort([x["score"] for x in found]),
                "corners": np.sort([list(x["box"].values()) for x in found], 0) / max(sample.size),
                "labels": np.array(
                    [sum(x["score"] for x in found if x["label"] == name) for name in self.labels()]
                )
                / len(found),
            }
            for found in both
        )
        return got, want


class SemanticSegmentation(ImageTask):
    name, driver = "image-segmentation", "segmentation"

    @classmethod
    def takes(cls, model: Any) -> bool:
        return is_for(model, "ForSemanticSegmentation")

    def answers(self, sample: Any, ours: Pipeline) -> tuple[Any, Any]:
        """Compare the fraction of pixels that agree, since near-ties flip a few pixels' classes."""
        got, want = (
            {x["label"]: np.asarray(x["mask"]) for x in each(sample)}
            for each in (ours, self.reference())
        )
        agreeing = sum(
            float(((got[label] & want[label]) > 0).mean()) for label in got.keys() & want.keys()
        )
        return {"share of the pixels": agreeing}, {"share of the pixels": 1.0}

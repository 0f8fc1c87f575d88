"""`depute.pipeline`: runs a file on text, images or audio, as transformers' pipelines do."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from depute import _native, _reading
from depute.errors import InputError
from depute.runtime import requests
from depute.runtime.module import Module, Source, load


class _Item(NamedTuple):
    """One label, detected object, entity or speech segment: a `depute_item` of pipeline.h."""

    label: str
    text: str
    number: int
    score: float
    start: float
    end: float
    box: list[float]


def _entity(item: _Item, text: bytes, is_grouped: bool) -> dict[str, Any]:
    """Convert an entity's UTF-8 byte offsets to the character offsets that transformers gives."""
    start, end = (len(text[: int(at)].decode(errors="ignore")) for at in (item.start, item.end))
    kind = (
        {"entity_group": item.label} if is_grouped else {"entity": item.label, "index": item.number}
    )
    return kind | {"score": item.score, "word": item.text, "start": start, "end": end}


def _region(item: _Item, classes: Any) -> dict[str, Any]:
    mask = _reading.pillow().fromarray(np.uint8(255) * (classes == item.number))
    return {"score": None, "label": item.label, "mask": mask}


def _object(item: _Item) -> dict[str, Any]:
    box = dict(zip(("xmin", "ymin", "xmax", "ymax"), map(int, item.box), strict=True))
    return {"score": item.score, "label": item.label, "box": box}


def _chunk(item: _Item) -> dict[str, Any]:
    return {"timestamp": (round(item.start, 2), round(item.end, 2)), "text": item.text}


class Pipeline:
    """A loaded task, from `depute.pipeline`. Threads may share it, but run one at a time."""

    def __init__(self, module: Module) -> None:
        self._native, self._lock = _native.Pipeline(module._native), threading.Lock()
        # The name of transformers' pipeline for the file's task, such as "object-detection".
        self.task: str = self._native.task()

    @property
    def input(self) -> str:
        """What the task takes: "text", "image" or "audio"."""
        if self.task == "automatic-speech-recognition":
            return "audio"
        return "image" if self.task.startswith(("image", "object")) else "text"

    def __call__(self, inputs: Any, **settings: Any) -> Any:
        """Do the task on one input, or on each of a list. The manual lists each task's settings."""
        settings = dict(settings.pop("generate_kwargs", None) or {}) | settings
        known = requests.SETTINGS[self.task]
        if unknown := sorted(settings.keys() - known.keys()):
            raise InputError(
                f"{self.task} has no setting {unknown[0]}. It has: {', '.join(known) or 'none'}"
            )
        is_many = isinstance(inputs, (list, tuple)) and not requests.is_chat(inputs)
        if is_many and not inputs:
            raise InputError("the list of inputs is empty")
        results = [
            self._one(value, known | settings) for value in (inputs if is_many else [inputs])
        ]
        if self.task.endswith("feature-extraction"):
            return np.stack(results) if is_many else results[0]
        # Without `top_k`, transformers gives only the best label, in a list if given one string.
        if self.task == "text-classification" and "top_k" not in settings:
            results, is_many = [best for (best,) in results], is_many or isinstance(inputs, str)
        return results if is_many else results[0]

    def encode(self, inputs: Any, **settings: Any) -> Any:
        """Return embeddings as one array, as sentence-transformers' `encode` does."""
        return self(inputs, **settings)

    def rank(self, query: str, documents: Sequence[str], **settings: Any) -> list[dict[str, Any]]:
        """Return each document's "corpus_id" and "score" (a logit), from the best down."""
        pairs = [{"text": query, "text_pair": document} for document in documents]
        found = self(pairs, top_k=None, **{"function_to_apply": "none"} | settings)
        if len(found[0]) != 1:
            raise InputError(f"ranking needs a model with one score, but this has {len(found[0])}")
        scored = [{"corpus_id": index, "score": x["score"]} for index, (x,) in enumerate(found)]
        return sorted(scored, key=lambda x: -x["score"])

    def _one(self, value: Any, settings: Mapping[str, Any]) -> Any:
        fields = requests.INPUT_FIELDS[self.input](value) | requests.setting_fields(settings)
        if "text" in settings:
            # The input is the image, and this setting is the question or the chat about it.
            value = settings["text"]
            fields = {"pixels": fields["pixels"], "max_tokens": fields["max_tokens"]}
            fields = requests.INPUT_FIELDS["text"](value) | fields
        if "messages_json" in fields and value[-1]["role"] == "assistant":
            raise InputError(
                "the chat ends with the assistant's message, which transformers would continue. "
                "depute cannot, so end it with the user's, or give the whole prompt as text"
            )
        with self._lock:
            text, found, embedding, classes = self._native.run(**fields)
        items = [_Item(*item) for item in found]
        match self.task:
            case "feature-extraction" | "image-feature-extraction":
                return embedding
            case "text2text-generation":
                return text
            case "text-generation" | "image-text-to-text":
                reply = (
                    [{"role": "assistant", "content": text}] if "messages_json" in fields else text
                )
                return [{"generated_text": value + reply if settings["return_full_text"] else text}]
            case "automatic-speech-recognition":
                if settings["return_timestamps"]:
                    return {"text": text, "chunks": list(map(_chunk, items))}
                return {"text": text}
            case "token-classification":
                is_grouped = settings["aggregation_strategy"] == "simple"
                return [_entity(item, fields["text"], is_grouped) for item in items]
            case "image-segmentation":
                return [_region(x, classes.reshape(fields["pixels"].shape[:2])) for x in items]
            case "object-detection":
                return list(map(_object, items))
        return [{"label": item.label, "score": item.score} for item in items]


def pipeline(source: Source | Module, **settings: Any) -> Pipeline:
    """Load a file from `depute export hf:NAME`, or wrap a Module.

    `settings` go to `depute.load`.
    """
    return Pipeline(source if isinstance(source, Module) else load(source, **settings))

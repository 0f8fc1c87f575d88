"""The tasks that take a text and run one encoder on it."""

import inspect
from typing import Any

import torch
from torch import Tensor

from depute.errors import ExportError
from depute.llm.checkpoints import import_transformers
from depute.runtime.pipeline import Pipeline
from depute.tasks.base import (
    Bounds,
    Method,
    Shapes,
    Task,
    Tensors,
    companion,
    dim,
    is_for,
    named,
    scores_of,
)

_DEFAULT_MAX_TOKENS, _STATIC_TOKENS = 512, 128
_TEXTS = (
    "Ada Lovelace didn't live in Zürich, but wrote to Charles Babbage in London.",
    "What is the capital of France?",
)


class TextTask(Task):
    input = "text"

    def __init__(self, model: Any, source: str, shapes: Shapes) -> None:
        super().__init__(model, source, shapes)
        self.refuse("image_size")
        self.tokenizer = companion(import_transformers().AutoTokenizer, source, "tokenizer")
        limit = self.longest()
        usual = _STATIC_TOKENS if shapes.static else _DEFAULT_MAX_TOKENS
        self.length: Bounds = shapes.length or (1, min(limit, usual))
        if self.length[1] > limit:
            raise ExportError(
                f"the length is {self.length[1]}, but this model takes at most {limit}"
            )
        if shapes.static:
            self.length = (self.length[1],) * 2
        self.sizes = {1: dim("tokens", self.length)}

    def longest(self) -> int:
        """Return the most tokens that the model takes."""
        positions = getattr(self.model.config, "max_position_embeddings", None)
        return int(min(filter(None, (positions, self.tokenizer.model_max_length))))

    def encoder(self, *extra: str) -> Method:
        return self.forward(dict.fromkeys(["input_ids", "attention_mask", *extra], self.sizes))

    def settings(self) -> dict[str, Any]:
        return {
            "padding_id": self.tokenizer.pad_token_id,
            "truncates_left": self.tokenizer.truncation_side == "left",
        }

    def samples(self) -> list[Any]:
        return list(_TEXTS)

    def tensors(self, sample: Any) -> Tensors:
        least, most = self.length
        texts = sample.values() if isinstance(sample, dict) else [sample]
        found = self.tokenizer(*texts, truncation=True, max_length=most, return_token_type_ids=True)
        extra = max(least - len(found.input_ids), 0)
        fillers = {
            "input_ids": self.tokenizer.pad_token_id or 0,
            "attention_mask": 0,
            "token_type_ids": 0,
        }
        return {name: torch.tensor([found[name] + [x] * extra]) for name, x in fillers.items()}

    def shortened(self, text: str) -> str:
        """Drop words from a sample's end until it fits the file."""
        fits = len(self.tokenizer(text).input_ids) <= self.length[1] or " " not in text
        return text if fits else self.shortened(text.rpartition(" ")[0])


class TextClassification(TextTask):
    name, driver = "text-classification", "classification"

    @classmethod
    def takes(cls, model: Any) -> bool:
        return is_for(model, "ForSequenceClassification")

    def methods(self) -> dict[str, Method]:
        types = "token_type_ids"
        has_types = (
            types in self.tokenizer("a", "b")
            and types in inspect.signature(self.model.forward).parameters
        )
        # A model with one label is a reranker of text pairs, so its `forward` takes token types.
        methods = {
            "forward": self.encoder(*[types] * (has_types and self.model.config.num_labels == 1))
        }
        if has_types and self.model.config.num_labels > 1:
            methods["forward_pair"] = self.encoder(types)
        return methods | {"postprocess": Method(named(scores_of(self.model.config), ["logits"]))}

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"labels": self.labels(), "top_k": 1}

    def samples(self) -> list[Any]:
        return [{"text": _TEXTS[1], "text_pair": _TEXTS[0]}, _TEXTS[0]]

    def answers(self, sample: Any, ours: Pipeline) -> tuple[Any, Any]:
        """Compare the logits too, since a score near 0 or 1 hides an error."""
        got, want = (
            [
                {
                    x["label"]: x["score"]
                    for x in each(sample, top_k=None, truncation=True, **how, **limit)
                }
                for how in ({}, {"function_to_apply": "none"})
            ]
            for each, limit in ((ours, {}), (self.reference(), {"max_length": self.length[1]}))
        )
        return got, want


class TokenClassification(TextTask):
    name, driver = "token-classification", "token-classification"

    @classmethod
    def takes(cls, model: Any) -> bool:
        return is_for(model, "ForTokenClassification")

    def methods(self) -> dict[str, Method]:
        def best(logits: Tensor) -> Tensors:
            scores, labels = logits.softmax(-1).max(-1)
            return {"scores": scores, "labels": labels}

        return {
            "forward": self.encoder(),
            "postprocess": Method(named(best, ["logits"]), {"logits": self.sizes}),
        }

    def settings(self) -> dict[str, Any]:
        return super().settings() | {
            "labels": self.labels(),
            "unknown_id": self.tokenizer.unk_token_id,
        }

    def answers(self, sample: Any, ours: Pipeline) -> tuple[Any, Any]:
        got, want = (
            [each(self.shortened(sample), aggregation_strategy=way) for way in ("none", "simple")]
            for each in (ours, self.reference())
        )
        return got, want

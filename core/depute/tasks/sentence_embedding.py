"""Text embeddings, with sentence-transformers' Pooling, Dense and Normalize modules."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from depute.errors import ExportError
from depute.llm.checkpoints import import_transformers
from depute.runtime.pipeline import Pipeline
from depute.tasks.base import Method, Tensors, is_bare, is_for, named
from depute.tasks.texts import TextTask


def _mean(states: Tensor, weights: Tensor, power: float = 1) -> Tensor:
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9) ** power


# Each pooling takes the hidden states and a float mask. Results are concatenated in this order.
_POOLS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.masked_fill(mask == 0, -1e9).amax(1),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda states, mask: _mean(states, mask, 0.5),
    "weightedmean": lambda states, mask: _mean(states, mask * mask.cumsum(1)),
    "lasttoken": lambda states, mask: _mean(states, mask * (mask.cumsum(1) == mask.sum(1, True))),
}


class SentenceEmbedding(TextTask):
    name, driver = "feature-extraction", "embedding"

    @classmethod
    def takes(cls, model: Any) -> bool:
        return is_bare(model, "input_ids") and not is_for(model, "LMHead")

    def _file(self, *path: str) -> str | None:
        settings = {"_raise_exceptions_for_missing_entries": False}
        name = "/".join(filter(None, path))
        found: str | None = import_transformers().utils.cached_file(self.source, name, **settings)
        return found

    def _json(self, *path: str) -> Any:
        return json.loads(Path(file).read_text("utf-8-sig")) if (file := self._file(*path)) else {}

    def longest(self) -> int:
        return int(
            self._json("sentence_bert_config.json").get("max_seq_length") or super().longest()
        )

    def _dense(self, folder: str) -> nn.Module:
        from safetensors.torch import load_file

        config, weights = self._json(folder, "config.json"), self._file(folder, "model.safetensors")
        activation = getattr(nn, config["activation_function"].rpartition(".")[2], None)
        if weights is None or activation is None:
            raise ExportError(
                f"the module {folder} needs a model.safetensors, and an activation of torch.nn"
            )
        linear = nn.Linear(config["in_features"], config["out_features"], config["bias"])
        nn.ModuleDict({"linear": linear}).load_state_dict(load_file(weights))
        return nn.Sequential(linear, activation())

    def _head(self) -> nn.Module:
        """Build the modules in modules.json. The default is sentence-transformers' mean pooling."""
        modes, steps = ["mean"], []
        for module in self._json("modules.json"):
            kind = module["type"].rpartition(".")[2]
            if kind == "Pooling":
                config = self._json(module["path"], "config.json")
                flags = {
                    f"pooling_mode_{mode}{end}": mode
                    for mode in _POOLS
                    for end in ("", "_token", "_tokens")
                }
                given = config.get("pooling_mode") or [
                    mode for key, mode in flags.items() if config.get(key)
                ]
                modes = [given] if isinstance(given, str) else given
            elif kind == "Dense":
                steps.append(self._dense(module["path"]))
            elif kind == "Normalize":
                steps.append(_Normalize())
            elif kind != "Transformer":
                raise ExportError(f"depute lacks sentence-transformers' module {kind}")
        later = nn.Sequential(*steps)

        def pooled(last_hidden_state: Tensor, attention_mask: Tensor) -> Tensors:
            mask = attention_mask[..., None].float()
            pools = [_POOLS[mode](last_hidden_state, mask) for mode in modes]
            return {"embedding": later(torch.cat(pools, 1))}

        return named(pooled, ["last_hidden_state", "attention_mask"], later=later)

    def methods(self) -> dict[str, Method]:
        has_prompt = self._json("config_sentence_transformers.json").get("default_prompt_name")
        is_cased = self.tokenizer("A").input_ids != self.tokenizer("a").input_ids
        if has_prompt or (
            is_cased and self._json("sentence_bert_config.json").get("do_lower_case")
        ):
            raise ExportError(
                "sentence-transformers adds a prompt to this model's text, or lowers its case, "
                "which depute does not do. Export a plain forward pass with --no-task"
            )
        sizes = dict.fromkeys(["last_hidden_state", "attention_mask"], self.sizes)
        return {"forward": self.encoder(), "postprocess": Method(self._head(), sizes)}

    def answers(self, sample: Any, ours: Pipeline) -> tuple[Any, Any]:
        inputs = self.tokenizer(text := self.shortened(sample), return_tensors="pt")
        want = self._head()(self.model(**inputs).last_hidden_state, inputs.attention_mask)
        return ours(text), want["embedding"][0].numpy()


class _Normalize(nn.Module):
    def forward(self, vector: Tensor) -> Tensor:
        return nn.functional.normalize(vector, dim=1)

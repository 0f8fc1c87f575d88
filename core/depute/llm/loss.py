"""What lower precision costs a language model, and which layers to spare if that is too much."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from depute.llm import weights
from depute.report import Loss
from depute.verify import metrics
from depute.verify.loss import LOWERING_ALLOWANCE_DB
from depute.verify.search import fewest_to_keep

_log = logging.getLogger("depute")

_TOKENS = 64


@dataclass
class HeldOutText:
    """Tokens that calibration never saw, with the float model's scores after each but the last."""

    tokens: Tensor
    scores: Tensor

    @classmethod
    def written_by(cls, model: Any, context: int) -> "HeldOutText":
        [tokens] = weights.own_text(model, min(context, _TOKENS), rows=1, seed=1)
        return cls(tokens, scores_of(model, tokens))

    def snr_db(self, scores: Tensor) -> float:
        # Softmax ignores a constant that is added to all scores, and in GPT-2 that dwarfs the rest.
        return metrics.snr_db([(_centred(scores), _centred(self.scores))])

    def loss(self, scores: Tensor, reference: str) -> Loss:
        ours, theirs = (
            float(F.cross_entropy(x, self.tokens[1:]).exp()) for x in (scores, self.scores)
        )
        return Loss(
            "forward",
            "the next token's scores",
            f"{len(self.tokens)} tokens that the model wrote",
            reference,
            snr_db=self.snr_db(scores),
            top1_agreement=metrics.top1_agreement([(scores, self.scores)], 1),
            perplexity=ours if math.isfinite(ours) else math.inf,
            float_perplexity=theirs,
        )

    def decoded_by(self, step: Callable[[Tensor, Tensor], Any]) -> Tensor:
        """The scores from a decoder's `forward`, which is given one token at a time."""
        steps = (
            step(self.tokens[None, i : i + 1], torch.tensor([i])) for i in range(len(self.scores))
        )
        return torch.stack([torch.as_tensor(scores) for scores in steps])


def _centred(scores: Tensor) -> Tensor:
    """A model may rule some tokens out with a score of -inf."""
    return scores - scores.where(scores.isfinite(), torch.nan).nanmean(1, keepdim=True)


@torch.no_grad()
def scores_of(model: Any, tokens: Tensor) -> Tensor:
    return model(tokens[None, :-1], use_cache=False).logits[0].float()


def spare_worst_layers(
    model: Any, load_float: Callable[[], Any], text: HeldOutText, floor_db: float
) -> list[str]:
    """If a quantized model is under the floor, give it float layers again. Returns their names."""
    if text.snr_db(scores_of(model, text.tokens)) >= floor_db:
        return []
    _log.info("finding the layers to keep in floating point")
    exact = load_float()
    rounded = {name: layer for name, layer in model.named_modules() if weights.is_rounded(layer)}

    def snr_db(kept: set[str]) -> float:
        for name, layer in rounded.items():
            chosen: nn.Module = exact.get_submodule(name) if name in kept else layer
            model.set_submodule(name, chosen)
        return text.snr_db(scores_of(model, text.tokens))

    alone = {name: snr_db(rounded.keys() - {name}) for name in rounded}
    kept = fewest_to_keep(alone, snr_db, floor_db + LOWERING_ALLOWANCE_DB)
    snr_db(kept)
    return [name for name in rounded if name in kept]

"""Measures a quantized language model's accuracy, and restores float layers if it is too low."""

import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from depute.llm import quantization
from depute.llm.experts import use_expert_linears
from depute.report import LayerLoss, Loss
from depute.verify import metrics
from depute.verify.loss import LOWERING_ALLOWANCE_DB
from depute.verify.search import fewest_to_keep

_log = logging.getLogger("depute")

_TOKENS, _ROWS_KEPT = 64, 16


@dataclass
class HeldOutText:
    """Tokens not used in calibration, and the float model's logits for predicting each next one."""

    tokens: Tensor
    logits: Tensor

    @classmethod
    def sampled_from(cls, model: Any, context: int) -> "HeldOutText":
        [tokens] = quantization.sample_text(model, min(context, _TOKENS), rows=1, seed=1)
        return cls(tokens, logits_of(model, tokens))

    def snr_db(self, logits: Tensor) -> float:
        return logits_snr_db(logits, self.logits)

    def loss(self, logits: Tensor, reference: str) -> Loss:
        ours, theirs = (
            float(F.cross_entropy(x, self.tokens[1:]).exp()) for x in (logits, self.logits)
        )
        return Loss(
            "forward",
            "the next token's scores",
            f"{len(self.tokens)} tokens that the model wrote",
            reference,
            snr_db=self.snr_db(logits),
            top1_agreement=metrics.top1_agreement([(logits, self.logits)], 1),
            perplexity=ours if math.isfinite(ours) else math.inf,
            float_perplexity=theirs,
        )

    def decoded_by(self, decode: Callable[[Tensor, Tensor], Any]) -> Tensor:
        """Feed the tokens one at a time to a decoder's `forward`, and return its logits."""
        runs = ((self.tokens[None, i : i + 1], torch.tensor([i])) for i in range(len(self.logits)))
        return torch.stack([torch.as_tensor(decode(*inputs)) for inputs in runs])


def _centred(logits: Tensor) -> Tensor:
    """Subtract each row's mean, ignoring the -inf with which a model may mask tokens."""
    return logits - logits.where(logits.isfinite(), torch.nan).nanmean(1, keepdim=True)


def logits_snr_db(ours: Tensor, theirs: Tensor) -> float:
    """Return the SNR of the logits, after subtracting each row's mean.

    Softmax ignores a common offset, and in GPT-2 that offset dwarfs the signal.
    """
    return metrics.snr_db([(_centred(ours), _centred(theirs))])


@torch.no_grad()
def logits_of(model: Any, tokens: Tensor) -> Tensor:
    return model(tokens[None, :-1], use_cache=False).logits[0].float()


def layer_results(model: Any, layers: Iterable[nn.Module], tokens: Tensor) -> dict[str, Tensor]:
    """Return each layer's result for the last few tokens, by its name in the model."""
    names, results = {layer: name for name, layer in model.named_modules()}, {}

    def keep(layer: nn.Module, _: Any, result: Tensor) -> None:
        results[names[layer]] = result.flatten(0, -2)[-_ROWS_KEPT:].clone()

    hooks = [layer.register_forward_hook(keep) for layer in layers]
    logits_of(model, tokens)
    for hook in hooks:
        hook.remove()
    return results


def layer_losses(
    model: Any, exact: dict[str, Tensor], tokens: Tensor, prefix: str
) -> list[LayerLoss]:
    """Return each layer's SNR against its float result in `exact`. Names get the `prefix`."""
    layers = {name: model.get_submodule(name) for name in exact}
    ours = layer_results(model, layers.values(), tokens)
    return [
        LayerLoss(
            "forward",
            f"{prefix}.{name}",
            metrics.snr_db([(ours[name], exact[name])]),
            quantization.is_quantized_layer(layer),
        )
        for name, layer in layers.items()
    ]


def restore_sensitive_layers(
    model: Any, load_float: Callable[[], Any], text: HeldOutText, floor_db: float
) -> list[str]:
    """Restore float layers until the model's SNR reaches `floor_db`, and return their names."""
    if text.snr_db(logits_of(model, text.tokens)) >= floor_db:
        return []
    _log.info("finding the layers to keep in floating point")
    use_expert_linears(float_model := load_float())
    quantized = {n: x for n, x in model.named_modules() if quantization.is_quantized_layer(x)}

    def snr_db(kept: set[str]) -> float:
        for name, layer in quantized.items():
            chosen: nn.Module = float_model.get_submodule(name) if name in kept else layer
            model.set_submodule(name, chosen)
        return text.snr_db(logits_of(model, text.tokens))

    alone = {name: snr_db(quantized.keys() - {name}) for name in quantized}
    kept = fewest_to_keep(alone, snr_db, floor_db + LOWERING_ALLOWANCE_DB)
    snr_db(kept)
    return [name for name in quantized if name in kept]

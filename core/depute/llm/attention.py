"""Attention over a decoder's KV buffers. transformers calls it in place of its own."""

import contextvars
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from depute.llm.state import Run

NAME = "depute"

current: contextvars.ContextVar[Run | None] = contextvars.ContextVar("run", default=None)


@dataclass(frozen=True)
class MaskRule:
    """A model's own rule for which keys a query sees. It can be applied to a ring's positions."""

    # Takes the indices of the batch, the head, the query and the key.
    sees: Callable[..., Tensor]
    window: int | None


def _causal(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return key <= query


def _make_mask(**given: Any) -> Any:
    from transformers.masking_utils import sdpa_mask

    run = current.get()
    if run is None or "allow_is_bidirectional_skip" in given:
        return sdpa_mask(**given | {"allow_is_causal_skip": False})
    return MaskRule(given["mask_function"] if run.has_cache else _causal, given.get("local_size"))


def install(model: Any) -> bool:
    """Give the model this attention, and return whether it is able to take it."""
    import transformers

    transformers.AttentionInterface.register(NAME, attend)
    transformers.AttentionMaskInterface.register(NAME, _make_mask)
    model.set_attn_implementation(NAME)
    return NAME in [
        getattr(config, "_attn_implementation", None)
        for config in (model.config, model.config.get_text_config(decoder=True))
    ]


def _mask(run: Run, rule: MaskRule, count: Any) -> Tensor:
    if (key := (rule, count is None)) not in run.masks:
        keys, first = run.key_positions(rule.window, count), torch.zeros(1, 1, dtype=torch.int64)
        mask = rule.sees(first, first, run.positions[:, None], keys[None])
        is_ring = run.state.rows_for(rule.window) < run.state.context
        run.masks[key] = mask & (keys >= 0) if is_ring else mask
    return run.masks[key]


def attend(
    layer: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Any,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **_others: Any,
) -> tuple[Tensor, None]:
    """`s_aux` holds each head's attention sink: a score that has no value.

    Outside a Decoder's forward pass, and in layers that are not causal, no buffer is used.
    """
    is_plain = not softcap and s_aux is None and position_bias is None
    run, is_causal = current.get(), getattr(layer, "is_causal", True)
    if run and (isinstance(mask, MaskRule) or is_causal):
        rule = mask if isinstance(mask, MaskRule) else MaskRule(_causal, None)
        count = run.rows_read(rule.window, skips_masked=is_plain)
        key, value = (run.update(x, rule.window, count) for x in (key, value))
        mask = _mask(run, rule, count)
    elif mask is None and is_causal:
        mask = torch.arange(key.shape[2]) <= torch.arange(query.shape[2])[:, None]
    if is_plain:
        is_grouped = query.shape[1] > key.shape[1]
        result = F.scaled_dot_product_attention(
            query, key, value, mask, scale=scaling, enable_gqa=is_grouped
        )
    else:
        scores = _grouped_matmul(query * (scaling or query.shape[-1] ** -0.5), key.mT)
        scores = scores if position_bias is None else scores + position_bias
        scores = (scores / softcap).tanh() * softcap if softcap else scores
        scores = scores if mask is None else scores.where(mask, -torch.inf)
        result = _grouped_matmul(scores.softmax(-1), value)
        if s_aux is not None:
            result = result * (scores.logsumexp(-1, True) - s_aux.view(-1, 1, 1)).sigmoid()
    return result.transpose(1, 2).contiguous(), None


def _grouped_matmul(x: Tensor, shared: Tensor) -> Tensor:
    """Multiply by heads that each serve several of x's heads, without repeating them."""
    batch, heads, rows, width = x.shape
    grouped = x.reshape(batch, shared.shape[1], heads // shared.shape[1] * rows, width)
    return (grouped @ shared).reshape(batch, heads, rows, shared.shape[3])

"""An attention function for transformers' models that uses a Decoder's KV cache buffers."""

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
    """A model's attention mask as a function of positions, so that it works on a ring buffer."""

    # Whether a query attends to a key, given the indices of the batch, head, query and key.
    sees: Callable[..., Tensor]
    window: int | None

    def __getitem__(self, index: tuple[slice, ...]) -> "MaskRule":
        """A model may slice its mask, as long as the slices keep all of it."""
        if not all(part in (slice(None), slice(0, None)) for part in index):
            raise IndexError("the model takes a part of its attention mask")
        return self


def _causal(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return key <= query


def _make_mask(**given: Any) -> Any:
    from transformers.masking_utils import sdpa_mask

    run = current.get()
    if run is None or "allow_is_bidirectional_skip" in given:
        return sdpa_mask(**given | {"allow_is_causal_skip": False})
    return MaskRule(given["mask_function"] if run.has_cache else _causal, given.get("local_size"))


def install(model: Any) -> bool:
    """Make the model use `attend`, and return whether the model accepted the change."""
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
    attention_mask: Any,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **_others: Any,
) -> tuple[Tensor, None]:
    """Compute attention. `s_aux` has each head's sink, an extra softmax logit with no value.

    Outside a Decoder's forward pass, and in layers that are not causal, the KV cache is not used.
    """
    mask = attention_mask  # Some models pass it by this name.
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
        if mask is not None:
            scores = scores + mask if mask.is_floating_point() else scores.where(mask, -torch.inf)
        result = _grouped_matmul(scores.softmax(-1), value)
        if s_aux is not None:
            result = result * (scores.logsumexp(-1, True) - s_aux.view(-1, 1, 1)).sigmoid()
    return result.transpose(1, 2).contiguous(), None


def _grouped_matmul(x: Tensor, shared: Tensor) -> Tensor:
    """A matmul for grouped-query attention that does not repeat the key or value heads."""
    batch, heads, rows, width = x.shape
    grouped = x.reshape(batch, shared.shape[1], heads // shared.shape[1] * rows, width)
    return (grouped @ shared).reshape(batch, heads, rows, shared.shape[3])

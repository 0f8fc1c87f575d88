"""One of transformers' decoders, as a module whose cache is state."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from depute._torch import check
from depute.errors import ExportError
from depute.llm import attention
from depute.llm.checkpoints import is_quantized
from depute.verify.tolerance import compare

_UNCACHED = "Export it without a cache, with depute.export or --no-cache"
# This many tokens show whether the cache gives the model's own answer, or more to pass a window.
_TRIAL = 5


def sharing_weights(model: nn.Module) -> Any:
    """A copy whose structure can be changed."""
    return copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})


def longest_context(config: Any) -> int | None:
    """Past this, the model has no positions, or makes the keys of earlier ones differently."""
    limits = [
        getattr(config, name, None)
        for name in ("max_position_embeddings", "max_target_positions", "attention_chunk_size")
    ]
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        limits.append(rope["original_max_position_embeddings"])
    return min(filter(None, limits), default=None)


class Decoder(nn.Module):
    """`forward(tokens, positions)` gives the scores of the token after the last.

    `tokens` are ids of sizes [1, n], or embeddings of sizes [1, n, width]. `positions` are n
    consecutive places in the cache, which are written over; nothing after them is read. `model` has
    a language-model head, and is left unchanged. `inputs` are further keyword inputs for it, as
    examples; each `forward` must then give them too.
    """

    def __init__(self, model: Any, context: int, *, int8_cache: bool = False, **inputs: Any):
        super().__init__()
        import transformers

        most = longest_context(model.config.get_text_config(decoder=True))
        if not 2 <= context <= (most or context):
            raise ExportError(f"the context is {context}, but this model's is from 2 to {most}")
        transformers.AttentionInterface.register(attention.NAME, attention.attend)
        self.model, self.context, self.int8_cache = sharing_weights(model).eval(), context, False
        # Backends with static shapes cannot read only the part of an int8 cache that is filled.
        self.reads_all = True
        self.stores = nn.ModuleList()
        self._prefix = "decoder_" if self.model.config.is_encoder_decoder else ""
        self._check(inputs)
        self.stores = nn.ModuleList(
            attention.Store(store.items, context, int8_cache) for store in self.stores
        )
        self.int8_cache, self.reads_all = int8_cache, not int8_cache
        self.eval()

    @torch.no_grad()
    def _check(self, inputs: dict[str, Any]) -> None:
        """Recurrent layers, and attention that bypasses transformers' interface, would be wrong."""
        size = self.model.get_input_embeddings().num_embeddings
        config = self.model.config.get_text_config(decoder=True)
        window = getattr(config, "sliding_window", None) or 0
        length = min(_TRIAL + (window if window < self.context else 0), self.context)
        tokens = torch.arange(3, 3 + length)[None] * 7 % size
        given = {f"{self._prefix}input_ids": tokens, **inputs}
        with self._last_scores_only():
            expected = self.model(**given, use_cache=False).logits[0, -1]
        kind = type(self.model).__name__
        self.model.set_attn_implementation(attention.NAME)
        try:
            self(tokens[:, :-1], torch.arange(tokens.shape[1] - 1), **inputs)
            scores = self(tokens[:, -1:], torch.tensor([tokens.shape[1] - 1]), **inputs)
        except (TypeError, ValueError) as error:
            raise ExportError(f"{kind} does not run with a cache: {error}. {_UNCACHED}") from error
        # In a model that is already quantized, a rounding may fall the other way.
        self._error = compare(scores, expected.float(), 0).error
        if not self.stores or self._error > (0.1 if is_quantized(self.model) else 1e-3):
            raise ExportError(
                f"{kind} keeps more than keys and values between tokens, or has attention of its "
                f"own, so the cache would change its answers. {_UNCACHED}"
            )

    def forward(self, tokens: Tensor, positions: Tensor, **inputs: Any) -> Tensor:
        length: Any = self.context
        if not self.reads_all:
            length = (positions[-1] + 1).item()
            check(length >= 1)
            check(length <= self.context)
        step = attention.Step(self.stores, positions, self.context, self.int8_cache, length)
        name = "inputs_embeds" if tokens.is_floating_point() else "input_ids"
        given = {self._prefix + name: tokens, f"{self._prefix}position_ids": positions[None]}
        before = attention.current.set(step)
        try:
            with self._last_scores_only():
                return self.model(**given, **inputs, use_cache=False).logits[0, -1].float()
        finally:
            attention.current.reset(before)

    def _last_scores_only(self) -> Any:
        """Within this context, the head is given only the last token."""
        head = self.model.get_output_embeddings()
        return head.register_forward_pre_hook(lambda _, x: x[0][:, -1:], prepend=True)

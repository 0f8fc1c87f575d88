"""Wraps a transformers decoder as a module whose KV cache is in mutable buffers."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from depute._torch import check
from depute.errors import ExportError
from depute.llm import attention
from depute.llm.checkpoints import is_quantized
from depute.verify.tolerance import compare

_REMEDY = "Export it without a cache, with depute.export or --no-cache"
# The cache is checked on this many tokens, plus the length of the sliding window if there is one.
_CHECK_TOKENS = 5


def sharing_weights(model: nn.Module) -> Any:
    return copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})


def longest_context(config: Any) -> int | None:
    """Return the longest context that the model has positions for and whose keys stay valid."""
    limits = [
        getattr(config, name, None)
        for name in ("max_position_embeddings", "max_target_positions", "attention_chunk_size")
    ]
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        limits.append(rope["original_max_position_embeddings"])
    return min(filter(None, limits), default=None)


class Decoder(nn.Module):
    """A transformers language `model` with a KV cache of `context` positions, ready for export.

    Use it to export a decoder along with other methods; otherwise, use `depute.llm.export`. `model`
    must have a language-model head, and is not modified. `int8_cache` stores the cache in int8.
    `inputs` are examples of further keyword inputs, which every `forward` call must also pass.
    Raises ExportError if the cache would change the model's output.
    """

    def __init__(self, model: Any, context: int, *, int8_cache: bool = False, **inputs: Any):
        super().__init__()
        import transformers

        limit = longest_context(model.config.get_text_config(decoder=True))
        if not 2 <= context <= (limit or context):
            raise ExportError(f"the context is {context}, but this model's is from 2 to {limit}")
        transformers.AttentionInterface.register(attention.NAME, attention.attend)
        self.model, self.context, self.int8_cache = sharing_weights(model).eval(), context, False
        # Whether attention is given the whole cache, as static shapes need, or only the used part.
        self.reads_all = True
        self.stores = nn.ModuleList()
        self._prefix = "decoder_" if self.model.config.is_encoder_decoder else ""
        self._check(inputs)
        self.stores = nn.ModuleList(
            attention.Cache(store.items, context, int8_cache) for store in self.stores
        )
        self.int8_cache, self.reads_all = int8_cache, not int8_cache
        self.eval()

    @torch.no_grad()
    def _check(self, inputs: dict[str, Any]) -> None:
        """Verify the cache, which recurrent layers or a custom attention function would break."""
        size = self.model.get_input_embeddings().num_embeddings
        config = self.model.config.get_text_config(decoder=True)
        window = getattr(config, "sliding_window", None) or 0
        length = min(_CHECK_TOKENS + (window if window < self.context else 0), self.context)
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
            raise ExportError(f"{kind} does not run with a cache: {error}. {_REMEDY}") from error
        # A quantized model gets more tolerance, since a value may round to another integer.
        self._error = compare(scores, expected.float(), 0).error
        if not self.stores or self._error > (0.1 if is_quantized(self.model) else 1e-3):
            raise ExportError(
                f"{kind} keeps more than keys and values between tokens, or has attention of its "
                f"own, so the cache would change its answers. {_REMEDY}"
            )

    def forward(self, tokens: Tensor, positions: Tensor, **inputs: Any) -> Tensor:
        """Run n tokens, and return the logits for the next token.

        `tokens` are ids of shape [1, n], or embeddings of shape [1, n, width]. `positions` are the
        n consecutive cache positions to write. Attention ignores all later positions.
        """
        length: Any = self.context
        if not self.reads_all:
            length = (positions[-1] + 1).item()
            check(length >= 1)
            check(length <= self.context)
        run = attention.DecoderRun(self.stores, positions, self.context, self.int8_cache, length)
        name = "inputs_embeds" if tokens.is_floating_point() else "input_ids"
        given = {self._prefix + name: tokens, f"{self._prefix}position_ids": positions[None]}
        before = attention.current.set(run)
        try:
            with self._last_scores_only():
                return self.model(**given, **inputs, use_cache=False).logits[0, -1].float()
        finally:
            attention.current.reset(before)

    def _last_scores_only(self) -> Any:
        """Return a context manager within which the head computes only the last token's logits."""
        head = self.model.get_output_embeddings()
        return head.register_forward_pre_hook(lambda _, x: x[0][:, -1:], prepend=True)

"""Checks that a Decoder, run in chunks with its cache, matches the model run on the whole text."""

from typing import Any

import torch
from torch import Tensor

from depute.llm.checkpoints import (
    cache_argument,
    is_quantized,
    last_logits_only,
    quietly,
    running_unchanged,
    summary,
)
from depute.llm.rotary import longrope_limits
from depute.llm.routes import Recurrence, Route
from depute.verify.tolerance import compare

# Each test text ends with runs of this many tokens. They are short, so that the final logits depend
# on what the cache holds.
_LAST_RUNS = (2, 1)
_ASSUMED_CHUNK = 8


def _spans(config: Any) -> list[int]:
    """Return the lengths at which the model's behaviour changes, such as its sliding window."""
    names = ("sliding_window", "attention_chunk_size", "window_size", "keep_window_size")
    spans = (*longrope_limits(config), *(getattr(config, name, None) for name in names))
    return [span for span in spans if span and isinstance(span, int)]


class Trial:
    """Reference logits and state for a text longer than a chunk and than any attention window."""

    @torch.no_grad()
    def __init__(self, model: Any, context: int, chunk: int | None, inputs: dict[str, Any]) -> None:
        from depute.llm import cache

        self._inputs, self._chunk = inputs, chunk or _ASSUMED_CHUNK
        # A quantized model gets more tolerance, since a value may round to another integer.
        self._tolerance = 0.1 if is_quantized(model) else 1e-3
        spans = [x for x in _spans(model.config.get_text_config(decoder=True)) if x < context]
        name = "decoder_input_ids" if model.config.is_encoder_decoder else "input_ids"
        with running_unchanged(model), last_logits_only(model, 1):
            result = model(**{name: torch.tensor([[1, 2]])}, **inputs, use_cache=True)
        self._model, self._cache = model, result.get(cache_argument(model))
        # State that depute does not keep may begin to matter at any length, so try the longest.
        spans += [context] * cache.holds_other_state(self._cache)
        length = min(max(spans, default=0) + self._chunk + sum(_LAST_RUNS) + 2, context)
        tokens = torch.arange(3, 3 + length)[None] * 7 % model.get_input_embeddings().num_embeddings
        is_recurrent = cache.has_recurrent_layers(model.config)
        self._texts: list[tuple[Tensor, Tensor, dict[str, Tensor]]] = []
        # A short text comes second, to check that no state leaks from the first.
        for text in (tokens, tokens[:, 1:5]):
            with running_unchanged(model), last_logits_only(model, 1):
                result = model(**{name: text}, **inputs, use_cache=is_recurrent)
            returned = result.get(cache_argument(model))
            held = cache.recurrent_state(returned) if is_recurrent and returned is not None else {}
            self._texts.append((text, result.logits[0, -1].float(), held))
        self.recurrent, self.vocabulary = held, result.logits.shape[-1]
        self.error = 0.0

    def _runs(self, length: int, route: Route) -> list[int]:
        if route.recurrence is Recurrence.ONE_TOKEN or length <= sum(_LAST_RUNS):
            return [1] * length
        last = [min(count, self._chunk) for count in _LAST_RUNS]
        whole, rest = divmod(length - sum(last), self._chunk)
        return [*([rest] if rest else []), *[self._chunk] * whole, *last]

    def _error_on(
        self, decoder: Any, route: Route, text: Tensor, logits: Tensor, held: Any
    ) -> float:
        length = text.shape[1]
        if decoder.state.length:
            decoder.state.length(torch.tensor([length]))
        for positions in torch.arange(length).split(self._runs(length, route)):
            ours = decoder(text[:, positions], positions, **self._inputs)
        pairs = [(decoder.state.recurrent.get_buffer(name), x) for name, x in held.items()]
        return max(compare(*pair, 0).error for pair in [(ours, logits), *pairs])

    def failure(self, decoder: Any, route: Route) -> str | None:
        """Run the decoder on the texts, and return why it fails or mismatches, or None."""
        try:
            with quietly():
                self.error = max(self._error_on(decoder, route, *text) for text in self._texts)
        except Exception as error:  # Model code that meets a foreign cache can fail in any way.
            return f"it raises {summary(error)}"
        if self.error <= self._tolerance:
            return None
        return f"its answers would change, by {self.error:.1e} of their size"

    def _differs_with_its_own_cache(self) -> bool:
        """Whether transformers, given one token at a time, also differs from the whole text."""
        from depute.llm.cache import recurrent_state

        model, (text, logits, held), cache = self._model, self._texts[0], None
        argument = cache_argument(model)
        # With LongRoPE, the two differ by design.
        if model.config.is_encoder_decoder or longrope_limits(model.config.get_text_config()):
            return False
        try:
            for token in text.split(1, 1):
                with quietly():
                    result = model(token, **self._inputs, **{argument: cache}, use_cache=True)
                cache = result.get(argument)
            pairs = [(recurrent_state(cache)[name], x) for name, x in held.items()]
            pairs.append((result.logits[0, -1].float(), logits))
        except Exception:  # The model cannot take one token at a time, so there is no evidence.
            return False
        return max(compare(*pair, 0).error for pair in pairs) > self._tolerance

    def cause(self) -> str:
        """Explain why no route works, and what to do about it."""
        from depute.llm import cache

        if self._cache is None:
            return "It returns no cache, so it keeps state outside one, or it is not a decoder"
        if not cache.is_standard(self._cache):
            return "It keeps state outside the layers of transformers' cache"
        if cache.holds_other_state(self._cache):
            return (
                "Its cache holds tensors that depute does not keep, as for sparse or compressed "
                "attention. A smaller context works if the model does not need them within it"
            )
        if self._differs_with_its_own_cache():
            return (
                "In transformers too, it answers differently token by token than for a whole text"
            )
        return "The cause is unknown, so please report this"

"""Wraps a transformers decoder as a module whose state is in mutable buffers."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from depute.errors import ExportError
from depute.llm import attention, rotary
from depute.llm.checkpoints import cache_argument, import_transformers, last_logits_only, quietly
from depute.llm.experts import use_expert_linears
from depute.llm.routes import Recurrence, Route, routes
from depute.llm.state import Run, State
from depute.llm.trial import Trial


def sharing_weights(model: nn.Module) -> Any:
    weights = (*model.parameters(), *(x for x in model.buffers() if x.dim() > 1))
    return copy.deepcopy(model, {id(weight): weight for weight in weights})


def longest_context(config: Any) -> int | None:
    """Return the longest context that the model has positions for."""
    names = ("max_position_embeddings", "max_target_positions", "max_seq_len")
    return min(filter(None, (getattr(config, name, None) for name in names)), default=None)


class Decoder(nn.Module):
    """A transformers language `model` with its state for `context` positions, ready for export.

    Use it to export a decoder along with other methods; otherwise, use `depute.llm.export`. `model`
    must have a language-model head, and is not modified. `int8_cache` stores keys and values in
    int8. `chunk` is the most tokens in one run; it lets sliding-window layers use a ring buffer.
    With `static`, no tensor's size depends on the positions' values. That is the default unless
    `int8_cache` is set. `inputs` are examples of further keyword inputs, which every `forward` call
    must also pass. Raises ExportError if running in chunks with a cache would change the model's
    output.
    """

    def __init__(
        self,
        model: Any,
        context: int,
        *,
        int8_cache: bool = False,
        chunk: int | None = None,
        static: bool | None = None,
        **inputs: Any,
    ):
        super().__init__()
        import_transformers()
        limit = longest_context(model.config.get_text_config(decoder=True))
        if not 2 <= context <= (limit or context):
            raise ExportError(f"the context is {context}, but this model's is from 2 to {limit}")
        self.context = context
        # For speculative decoding only: the logits after each of a run's last few tokens.
        self.register_buffer("recent_logits", None)
        trial, failures = Trial(sharing_weights(model).eval(), context, chunk, inputs), []
        for route in routes(trial.recurrent):
            self.state = State(context, chunk, not int8_cache if static is None else static)
            for name, tensor in trial.recurrent.items():
                self.state.recurrent.register_buffer(name, torch.zeros_like(tensor))
            if self._take(route, model):
                failures.append(trial.failure(self, route))
                if not failures[-1]:
                    break
        else:
            raise ExportError(
                f"{type(model).__name__} cannot run with its state in a file: {failures[-1]}. "
                f"{trial.cause()}. If depute cannot generate with it, depute.export or --no-cache "
                "can still give its logits for a whole text"
            )
        # `vocabulary` is the number of logits.
        self._error, self.vocabulary = trial.error, trial.vocabulary
        self.state.clear(int8_cache)
        self.eval()

    def _take(self, route: Route, model: Any) -> bool:
        """Set up a copy of the model to run its attention and recurrent layers as `route` says.

        Returns False if the route needs depute's attention function, and the model refuses it.
        """
        self._route, self.model = route, sharing_weights(model).eval()
        use_expert_linears(self.model)
        self.state.length = rotary.use_tables(self.model, self.context)
        with quietly():
            if route.own_attention:
                self.model.set_attn_implementation("eager")
            return route.own_attention or attention.install(self.model)

    @property
    def fixed_sizes(self) -> bool:
        """Whether each exported method must take a fixed number of tokens."""
        return self._route.recurrence is not Recurrence.ANY_LENGTH

    def constants(self) -> dict[str, int]:
        """Return constants for the file that tell the runtime how it may reuse the state."""
        found = {"get_state_count": len(list(self.state.buffers()))}
        if limits := self.state.limits():
            found |= {"get_max_rollback": limits[0], "get_ring_len": limits[1]}
        if self.state.length:
            found["get_short_context_len"] = self.state.length.limit
        return found

    def _keep_logits(self, count: int) -> Tensor:
        self.recent_logits = torch.zeros(count, self.vocabulary)
        return self.recent_logits

    def forward(self, tokens: Tensor, positions: Tensor, **inputs: Any) -> Tensor:
        """Run n tokens, and return the logits for the next token.

        `tokens` are ids of shape [1, n], or embeddings of shape [1, n, width]. `positions` are the
        n consecutive positions to write. Position 0 starts a new text.
        """
        from depute.llm.cache import RunCache

        model, state = self.model, self.state
        prefix = "decoder_" if model.config.is_encoder_decoder else ""
        state.advance(positions)
        if state.length:
            state.length.check(positions)
        run = Run(state, positions, has_cache=not prefix)
        cache = RunCache(model.config, run, self._route) if run.has_cache else None
        given = {
            prefix + ("inputs_embeds" if tokens.is_floating_point() else "input_ids"): tokens,
            prefix + "position_ids": positions[None],
            cache_argument(model): cache,
            "use_cache": run.has_cache,
        }
        kept = 1 if self.recent_logits is None else len(self.recent_logits)
        before = attention.current.set(run)
        try:
            with last_logits_only(model, kept):
                logits = model(**given, **inputs).logits[0].float()
        finally:
            attention.current.reset(before)
        if cache is not None:
            cache.commit()
        if self.recent_logits is not None:
            self.recent_logits.index_copy_(0, torch.arange(logits.shape[0]), logits)
        return logits[-1]

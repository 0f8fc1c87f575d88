"""Streaming text generation, without torch. The decoding loop itself is in C++ (generate.h)."""

import operator
import secrets
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from depute import _native
from depute.errors import InputError
from depute.llm import text
from depute.runtime import module as modules

# The negative values that the C++ generator returns in place of a token.
_ENDINGS = {-1: "stop", -2: "context"}


@dataclass
class Stats:
    """Token counts and speeds of one Stream. Times exclude the code that consumes the stream."""

    prompt_tokens: int
    # How many of the prompt's tokens were already in the KV cache.
    reused_tokens: int
    generated_tokens: int = 0
    first_token_ms: float = 0.0
    prompt_tokens_per_second: float = 0.0
    # The decoding speed, which excludes the first token.
    tokens_per_second: float = 0.0
    # Why it ended: "stop" (a stop token), "length" (`max_tokens`) or "context". None until then.
    ending: str | None = None


class Stream:
    """Text being generated. Iterate for fragments of it, or call `str` to get all of it."""

    def __init__(
        self, model: "LanguageModel", prompt: list[int], pending: int, max_tokens: int | None
    ):
        self._model, self._max_tokens = model, max_tokens
        self._decode = model._text.decoder(prompt) if model._text else lambda token: f"{token} "
        self._later_seconds = 0.0
        # The token ids generated so far, which `text` decodes.
        self.tokens: list[int] = []
        self.text = ""
        self.stats = Stats(len(prompt), len(prompt) - pending)

    def __iter__(self) -> Iterator[str]:
        """Generate tokens, and yield their text in fragments that never split a character."""
        stats = self.stats
        while stats.ending is None:
            if len(self.tokens) == self._max_tokens:
                stats.ending = "length"
            elif (token := self._next_token()) < 0:
                stats.ending = _ENDINGS[token]
            else:
                self.tokens.append(token)
                stats.generated_tokens += 1
                if fragment := self._decode(token):
                    self.text += fragment
                    yield fragment

    def __str__(self) -> str:
        for _ in self:
            pass
        return self.text

    def _next_token(self) -> int:
        with self._model._lock:
            if self._model._current is not self.stats:
                raise InputError(
                    "the model has started on another prompt. Finish one stream before the next, "
                    "or load the file twice"
                )
            start = time.perf_counter()
            token: int = self._model._generator.next()
        seconds, stats = time.perf_counter() - start, self.stats
        if not self.tokens:
            stats.first_token_ms = 1e3 * seconds
            stats.prompt_tokens_per_second = (stats.prompt_tokens - stats.reused_tokens) / seconds
        elif token >= 0:
            self._later_seconds += seconds
            stats.tokens_per_second = len(self.tokens) / self._later_seconds
        return token


class LanguageModel:
    """A loaded `module` that generates text. It has one KV cache, so one stream at a time."""

    def __init__(self, module: modules.Module) -> None:
        self._generator = _native.Generator(module._native)
        self._lock = threading.Lock()
        self._current: Stats | None = None
        self._text = text.Text(module) if text.TOKENIZER in module.methods else None
        # How many tokens the KV cache holds.
        self.context: int = module.call("get_max_context_len")

    @property
    def can_chat(self) -> bool:
        """Whether the file has a chat template."""
        return bool(self._text and self._text.can_chat)

    def generate(
        self,
        prompt: str | Sequence[int] | Sequence[Mapping[str, str]],
        *,
        max_tokens: int | None = 256,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
        sinks: int = 0,
        ignore_stop: bool = False,
    ) -> Stream:
        """Return a Stream that continues `prompt`: text, token ids, or chat messages to reply to.

        A message is a dict with a "role" and a "content". `max_tokens=None` sets no limit. The
        sampling settings are as in transformers, and a `temperature` of 0 is greedy. With `sinks`,
        generation continues when the context is full, keeping that many initial tokens and the
        latest ones. `ignore_stop` continues past stop tokens. A prefix shared with the previous
        call is reused from the cache. Raises InputError for an invalid prompt or setting.
        """
        for name, count in (("max_tokens", max_tokens or 0), ("top_k", top_k), ("sinks", sinks)):
            if not isinstance(count, int) or not 0 <= count < 2**63:
                raise InputError(f"{name} is {count!r}, but a whole number from 0 is needed")
        if not (top_p > 0 and repetition_penalty > 0):
            raise InputError(
                f"top_p is {top_p} and repetition_penalty {repetition_penalty}, but both must be "
                "above 0. 1 turns either off"
            )
        seed = secrets.randbits(64) if seed is None else seed % 2**64
        penalty = 0 if repetition_penalty == 1 else repetition_penalty
        with self._lock:
            ids = self._ids(prompt)
            pending = self._generator.feed(
                ids, temperature, top_k, top_p, penalty, seed, sinks, ignore_stop
            )
            stream = Stream(self, ids, pending, max_tokens)
            self._current = stream.stats
        return stream

    def chat(self, system: str | None = None) -> "Chat":
        """Start a conversation, with an optional `system` message."""
        return Chat(self, system)

    def _ids(self, prompt: Any) -> list[int]:
        is_chat = not isinstance(prompt, str) and len(prompt) and isinstance(prompt[0], Mapping)
        if is_chat and not all(
            isinstance(m.get(k), str) for m in prompt for k in ("role", "content")
        ):
            raise InputError('each message needs a "role" and a "content", which are text')
        if not len(prompt[-1]["content"].strip() if is_chat else prompt):
            raise InputError("the prompt is empty. Give some text")
        if not is_chat and not isinstance(prompt, str):
            return [operator.index(token) for token in prompt]
        if self._text is None:
            raise InputError("the file has no tokenizer. Give token ids, or export it with one")
        return self._text.encode_chat(prompt) if is_chat else self._text.encode(prompt)


class Chat:
    """A conversation, from `LanguageModel.chat`. Earlier messages are reused from the KV cache."""

    def __init__(self, model: LanguageModel, system: str | None = None) -> None:
        self._model = model
        self._earlier = [{"role": "system", "content": system}] if system else []
        self._reply: Stream | None = None

    @property
    def messages(self) -> list[dict[str, str]]:
        """The messages so far, including as much of the last reply as has been generated."""
        reply = [{"role": "assistant", "content": self._reply.text}] if self._reply else []
        return [*self._earlier, *reply]

    def send(self, message: str, **settings: Any) -> Stream:
        """Send a user `message`, and return the reply. `settings` are passed to `generate`."""
        messages = [*self.messages, {"role": "user", "content": message}]
        self._reply = self._model.generate(messages, **settings)
        self._earlier = messages
        return self._reply


def load(source: modules.Source | modules.Module, **settings: Any) -> LanguageModel:
    """Load a file from `depute.llm.export`, or wrap a Module. `settings` go to `depute.load`."""
    loaded = isinstance(source, modules.Module)
    return LanguageModel(source if loaded else modules.load(source, **settings))  # type: ignore[arg-type]

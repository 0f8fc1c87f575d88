"""Streaming text generation, without torch. The decoding loop itself is in C++ (generate.h)."""

import contextlib
import json
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from depute import _native
from depute.errors import InputError
from depute.runtime import module as modules
from depute.runtime import prompts

# A name for each value of the C enum `depute_ending`, which says why generation ended.
_ENDINGS = {0: None, 1: "stop", 2: "length", 3: "context"}
_NO_LIMIT = 2**62
Path = str | os.PathLike[str]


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
    # Why generation ended: "stop" (a stop token or string, or the grammar's end), "length"
    # (`max_tokens`) or "context" (the context is full). It is None until generation ends.
    ending: str | None = None


class Stream:
    """Text being generated. Iterate for fragments of it, or call `str` to get all of it."""

    def __init__(self, model: "LanguageModel", draft: "LanguageModel | None", stats: Stats):
        self._model, self._draft, self._later_seconds = model, draft, 0.0
        # The token ids generated so far, which `text` decodes.
        self.tokens: list[int] = []
        self.text = ""
        self.stats = stats

    def __iter__(self) -> Iterator[str]:
        """Generate tokens, and yield their text in fragments that never split a character."""
        while self.stats.ending is None:
            if fragment := self._step():
                self.text += fragment
                yield fragment

    def __str__(self) -> str:
        for _ in self:
            pass
        return self.text

    def _step(self) -> str:
        with self._model._claim(self._draft):
            if self._model._current is not self.stats:
                raise InputError(
                    "the model has started on another prompt. Finish one stream before the next, "
                    "or load the file twice"
                )
            start = time.perf_counter()
            token, fragment, ending = self._model._generator.step()
        seconds, stats = time.perf_counter() - start, self.stats
        if not self.tokens:
            stats.first_token_ms += 1e3 * seconds
            stats.prompt_tokens_per_second = (stats.prompt_tokens - stats.reused_tokens) / seconds
        elif token is not None:
            self._later_seconds += seconds
            stats.tokens_per_second = len(self.tokens) / self._later_seconds
        self.tokens += [] if token is None else [token]
        stats.generated_tokens, stats.ending = len(self.tokens), _ENDINGS[ending]
        return str(fragment)


class LanguageModel:
    """A loaded `module` that generates text. It has one KV cache, so one stream at a time."""

    def __init__(self, module: modules.Module) -> None:
        self._generator = _native.Generator(module._native)
        self._lock = threading.Lock()
        self._current: Stats | None = None
        # How many tokens the KV cache holds.
        self.context: int = module.call("get_max_context_len")

    @property
    def can_chat(self) -> bool:
        """Whether the file has a chat template."""
        return bool(self._generator.can_chat())

    @contextlib.contextmanager
    def _claim(self, draft: "LanguageModel | None") -> Iterator[None]:
        """Lock this model and its draft model, and end any stream that the draft was generating."""
        with contextlib.ExitStack() as locks:
            for model in sorted({self, draft or self}, key=id):
                locks.enter_context(model._lock)
            if draft and draft is not self:
                draft._current = None
            yield

    def generate(
        self,
        prompt: str | Sequence[int] | Sequence[Mapping[str, Any]],
        *,
        max_tokens: int | None = 256,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
        sinks: int = 0,
        ignore_stop: bool = False,
        stop: str | Sequence[str] = (),
        schema: Mapping[str, Any] | str | None = None,
        grammar: str | None = None,
        adjust_logits: Callable[[Any, Any], None] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        variables: Mapping[str, Any] | None = None,
        image: Any = None,
        prompt_lookup: bool = False,
        draft: "LanguageModel | None" = None,
    ) -> Stream:
        """Return a Stream that continues `prompt`: text, token ids, or chat messages to reply to.

        A message is a dict with a "role" and a "content". `max_tokens=None` sets no limit. The
        sampling settings are as in transformers, and a `temperature` of 0 is greedy. With `sinks`,
        generation continues when the context is full, keeping that many initial tokens and the
        latest ones. `ignore_stop` continues past stop tokens, and the text ends before any `stop`
        string. A JSON `schema` or a Lark `grammar` constrains the text. The callback
        `adjust_logits(tokens, logits)` may change the array `logits` in place. `tools` and
        `variables` go to the chat template. `image` is for a vision model. `prompt_lookup` or a
        smaller `draft` model gives speculative decoding, which changes only the speed. A prefix
        shared with the last call is reused from the cache. Raises InputError for an invalid prompt
        or setting.
        """
        for name, count in (("max_tokens", max_tokens or 0), ("top_k", top_k), ("sinks", sinks)):
            if not isinstance(count, int) or not 0 <= count < 2**63:
                raise InputError(f"{name} is {count!r}, but a whole number from 0 is needed")
        if not (top_p > 0 and repetition_penalty > 0):
            raise InputError(
                f"top_p is {top_p} and repetition_penalty {repetition_penalty}, but both must be "
                "above 0. 1 turns either off"
            )
        fields = prompts.prompt_fields(prompt, image, tools, variables)
        fields |= prompts.ending_fields(stop, schema, grammar)
        sampling = {
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "repetition_penalty": 0 if repetition_penalty == 1 else repetition_penalty,
            "seed": secrets.randbits(64) if seed is None else seed % 2**64,
            "sinks": sinks,
            "ignore_stop": bool(ignore_stop),
            "adjust_logits": adjust_logits,
            "prompt_lookup": bool(prompt_lookup),
            "draft": draft and draft._generator,
        }
        with self._lock:
            limit, start = {"max_tokens": max_tokens or _NO_LIMIT}, time.perf_counter()
            size, pending = self._generator.start(fields | limit, sampling)
            self._current = Stats(
                size, size - pending, ending="length" if max_tokens == 0 else None
            )
            self._current.first_token_ms = 1e3 * (time.perf_counter() - start)
            return Stream(self, draft, self._current)

    def chat(self, system: str | None = None) -> "Chat":
        """Start a conversation, with an optional `system` message."""
        return Chat(self, system)

    def save_state(self, path: Path, note: str = "") -> None:
        """Save the KV cache and other state, with a `note`. Only the same .pte can restore it."""
        with self._lock:
            self._generator.save(os.fsencode(path), note.encode())

    def restore_state(self, path: Path) -> str:
        """Restore a saved state and return its note. Later prompts reuse the cached prefix."""
        with self._lock:
            self._current = Stats(0, 0)
            return bytes(self._generator.restore(os.fsencode(path))).decode(errors="replace")

    def restore_chat(self, path: Path) -> "Chat":
        """Continue a conversation that `Chat.save` wrote."""
        chat, note = Chat(self), self.restore_state(path)
        if not note.startswith('[{"'):
            raise InputError(f"{path} holds no messages. Restore it with restore_state")
        chat._earlier, chat._turn = json.loads(note), self._current
        return chat


class Chat:
    """A conversation, from `LanguageModel.chat`. Earlier messages are reused from the KV cache."""

    def __init__(self, model: LanguageModel, system: str | None = None) -> None:
        self._model = model
        self._earlier: list[dict[str, Any]] = []
        self._earlier += [{"role": "system", "content": system}] if system else []
        self._reply: Stream | None = None
        self._image: Any = None
        # This is the same object as `model._current` while the KV cache holds this chat.
        self._turn: Stats | None = None

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The messages so far, including as much of the last reply as has been generated."""
        reply = [{"role": "assistant", "content": self._reply.text}] if self._reply else []
        return [*self._earlier, *reply]

    def send(
        self, message: str, *, role: str = "user", image: Any = None, **settings: Any
    ) -> Stream:
        """Send a `message`, and return the reply. `settings` are passed to `generate`.

        A tool's result has the `role` "tool". A chat takes one `image`, which stays in it.
        """
        content: Any = message
        if image is not None and not prompts.shows_image(self._earlier):
            content = [{"type": "image"}, {"type": "text", "text": message}]
        elif image is not None and self._image is not None:
            raise InputError("a chat takes one image. Start another chat for the next")
        image = self._image if image is None else prompts.pixels_of(image)
        messages = [*self.messages, {"role": role, "content": content}]
        self._reply = self._model.generate(messages, image=image, **settings)
        self._earlier, self._image, self._turn = messages, image, self._reply.stats
        return self._reply

    def save(self, path: Path) -> None:
        """Save the messages and the model's state. An image must be given again after restoring."""
        if self._turn is None or self._turn is not self._model._current:
            # The cache holds another text. Overwrite it, so that it is not saved with this chat.
            str(self._model.generate([0], max_tokens=1))
        self._model.save_state(path, json.dumps(self.messages))


def load(source: modules.Source | modules.Module, **settings: Any) -> LanguageModel:
    """Load a file from `depute.llm.export`, or wrap a Module. `settings` go to `depute.load`."""
    loaded = isinstance(source, modules.Module)
    return LanguageModel(source if loaded else modules.load(source, **settings))  # type: ignore[arg-type]

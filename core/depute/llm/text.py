"""Converts between text and token ids, with the tokenizer and chat template stored in a file."""

import ctypes
import datetime
import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from depute.errors import InputError, LoadError
from depute.runtime.module import Module

TOKENIZER, CHAT = "get_tokenizer", "get_chat_template"


def describe(tokenizer: Any) -> dict[str, str]:
    """Serialize a transformers tokenizer, as the values of the file's constant methods by name."""
    template = tokenizer.chat_template
    chat = {
        "template": template.get("default") if isinstance(template, dict) else template,
        "variables": {k: v for k, v in tokenizer.special_tokens_map.items() if isinstance(v, str)},
    }
    return {TOKENIZER: _compact(tokenizer.backend_tokenizer.to_str()), CHAT: json.dumps(chat)}


def _compact(stored: str) -> str:
    """Write BPE merges as strings instead of pairs, which takes a sixth less memory once loaded."""
    whole = json.loads(stored)
    lines = [" ".join(pair) for pair in whole["model"].get("merges", ())]
    if not lines or any(line.count(" ") != 1 or line.startswith("#version") for line in lines):
        return stored
    whole["model"]["merges"] = lines
    return json.dumps(whole, ensure_ascii=False, separators=(",", ":"))


def _return_freed_memory() -> None:
    """Release the temporary memory of parsing a tokenizer, which glibc would otherwise keep."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))


class Text:
    def __init__(self, module: Module) -> None:
        try:
            import tokenizers
        except ModuleNotFoundError:
            raise LoadError(
                'text needs the package tokenizers. Install depute\'s extra "llm"'
            ) from None
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(module.call(TOKENIZER))
            chat = json.loads(module.call(CHAT))
            self.template: str | None = chat["template"]
            self._names = dict(chat["variables"])
        except Exception as error:
            raise LoadError(f"the file's tokenizer cannot be read: {error}") from error
        _return_freed_memory()
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        added = self._tokenizer.get_added_tokens_decoder().items()
        self._special = {token.content: index for index, token in added if token.special}
        longest_first = sorted(self._special, key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def _encode(self, text: str, *, framed: bool, as_text: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError("the prompt is not valid Unicode. Give it in UTF-8") from None
        self._tokenizer.encode_special_tokens = as_text
        return list(self._tokenizer.encode(text, add_special_tokens=framed).ids)

    def encode(self, text: str) -> list[int]:
        """Tokenize plain text. Text that spells a special token does not become that token."""
        return self._encode(text, framed=True, as_text=True)

    def encode_chat(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """Apply the chat template and tokenize. Only the template can produce special tokens."""
        # Special tokens in the messages are escaped behind a random marker until after templating.
        mark = secrets.token_hex(8)

        def escape(match: re.Match[str]) -> str:
            return f"{mark}{match[0].encode().hex()}-"

        def unescape(text: str) -> str:
            return re.sub(f"{mark}([0-9a-f]+)-", lambda m: bytes.fromhex(m[1]).decode(), text)

        rendered = self._render(
            [{**m, "content": self._pattern.sub(escape, m["content"])} for m in messages]
        )
        if mark not in rendered:
            return self._encode(rendered, framed=False, as_text=False)
        ids = []
        for index, part in enumerate(self._pattern.split(rendered)):
            if index % 2:
                ids.append(self._special[part])
            else:
                ids += self._encode(unescape(part), framed=False, as_text=True)
        return ids

    def _render(self, messages: list[dict[str, str]]) -> str:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        def refuse(why: str) -> NoReturn:
            raise InputError(f"the model's chat template refuses these messages: {why}")

        if not self.template:
            raise InputError("the model has no chat template. Give it a plain prompt")
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        # The {% generation %} tag only marks replies for training, so make it a no-op.
        source = re.sub(r"(\{%-?)\s*(end)?generation\s*", _as_condition, self.template)
        try:
            return sandbox.from_string(source).render(
                self._names,
                messages=messages,
                tools=None,
                add_generation_prompt=True,
                raise_exception=refuse,
                strftime_now=lambda form: datetime.datetime.now().strftime(form),
            )
        except InputError:
            raise
        except Exception as error:
            raise LoadError(f"the file's chat template fails: {error}") from error

    def decoder(self, prompt: Sequence[int]) -> Callable[[int], str]:
        """Return a function from each new token to its text, which buffers partial characters."""
        from tokenizers.decoders import DecodeStream

        # Whether a token's text starts with a space can depend on the tokens before it.
        stream = DecodeStream(list(prompt[-8:]), skip_special_tokens=True)
        return lambda token: stream.step(self._tokenizer, token) or ""


def _as_condition(tag: re.Match[str]) -> str:
    return f"{tag[1]} endif " if tag[2] else f"{tag[1]} if true "

"""Between text and token ids, with the tokenizer and the chat template that a file carries."""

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
    """What the file stores of one of transformers' tokenizers, by method."""
    template = tokenizer.chat_template
    chat = {
        "template": template.get("default") if isinstance(template, dict) else template,
        "variables": {k: v for k, v in tokenizer.special_tokens_map.items() if isinstance(v, str)},
    }
    return {TOKENIZER: _compact(tokenizer.backend_tokenizer.to_str()), CHAT: json.dumps(chat)}


def _compact(stored: str) -> str:
    """The library also reads each merge as one string, and then keeps a sixth less memory."""
    whole = json.loads(stored)
    lines = [" ".join(pair) for pair in whole["model"].get("merges", ())]
    if not lines or any(line.count(" ") != 1 or line.startswith("#version") for line in lines):
        return stored
    whole["model"]["merges"] = lines
    return json.dumps(whole, ensure_ascii=False, separators=(",", ":"))


def _return_freed_memory() -> None:
    """Parsing a tokenizer takes four times the memory that it keeps, and glibc holds on to it."""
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
        """What looks like a control token stays text."""
        return self._encode(text, framed=True, as_text=True)

    def encode_chat(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """The same, with the control tokens that the template puts around each message."""
        mark = secrets.token_hex(8)

        def hide(match: re.Match[str]) -> str:
            return f"{mark}{match[0].encode().hex()}-"

        def reveal(text: str) -> str:
            return re.sub(f"{mark}([0-9a-f]+)-", lambda m: bytes.fromhex(m[1]).decode(), text)

        rendered = self._render(
            [{**m, "content": self._pattern.sub(hide, m["content"])} for m in messages]
        )
        if mark not in rendered:
            return self._encode(rendered, framed=False, as_text=False)
        ids = []
        for index, part in enumerate(self._pattern.split(rendered)):
            ids += (
                [self._special[part]]
                if index % 2
                else self._encode(reveal(part), framed=False, as_text=True)
            )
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
        # It marks replies for training, and changes no text.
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
        """Gives each token's text, but holds back the bytes of a character until it is whole."""
        from tokenizers.decoders import DecodeStream

        # Whether a token starts with a space can depend on those before it.
        stream = DecodeStream(list(prompt[-8:]), skip_special_tokens=True)
        return lambda token: stream.step(self._tokenizer, token) or ""


def _as_condition(tag: re.Match[str]) -> str:
    return f"{tag[1]} endif " if tag[2] else f"{tag[1]} if true "

"""Converts a language model's prompt and settings to fields of the C struct `depute_request`."""

import importlib.util
import json
import operator
import os
from collections.abc import Mapping, Sequence
from importlib.machinery import PathFinder
from typing import Any

import numpy as np

from depute import _native, _reading
from depute.errors import InputError


def _utf8(text: str, what: str) -> bytes:
    try:
        encoded = text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{what} is not valid Unicode. Give it in UTF-8") from None
    if b"\0" in encoded:
        raise _reading.not_utf8(what)
    return encoded


def _json(value: Any, what: str) -> bytes | None:
    try:
        return None if value is None else _utf8(json.dumps(value, ensure_ascii=False), what)
    except TypeError as error:
        raise InputError(f"{what} must be plain data, as in JSON: {error}") from None


def pixels_of(image: Any) -> Any:
    """Return a path, a Pillow image or an array as RGB pixels."""
    is_array = not isinstance(image, str) and not hasattr(image, "__fspath__")
    is_array &= not hasattr(image, "getbands")
    pixels = np.asarray(image if is_array else _reading.upright(image).convert("RGB"))
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
        raise InputError(
            f"the image is {pixels.dtype}{list(pixels.shape)}. Give a path, a Pillow image, or "
            "uint8 with a height, a width and 3 channels"
        )
    return pixels


def shows_image(messages: Sequence[Mapping[str, Any]]) -> bool:
    contents = [x["content"] for x in messages if isinstance(x.get("content"), list)]
    return any(part.get("type") == "image" for parts in contents for part in parts)


def _messages(messages: Sequence[Mapping[str, Any]]) -> bytes | None:
    for message in messages:
        has_content = isinstance(message.get("content"), (str, list)) or "tool_calls" in message
        if not (isinstance(message.get("role"), str) and has_content):
            raise InputError('each message needs a "role" and a "content", which are text')
    if isinstance(last := messages[-1].get("content"), str) and not last.strip():
        raise InputError("the prompt is empty. Give some text")
    return _json(list(map(dict, messages)), "the prompt")


def prompt_fields(
    prompt: Any, image: Any = None, tools: Any = None, variables: Any = None
) -> dict[str, Any]:
    """`prompt` is text, token ids or messages."""
    fields = {
        "pixels": None if image is None else pixels_of(image),
        "tools": _json(tools or None, "the list of tools"),
        "template_variables": _json(variables or None, "the dict of variables"),
    }
    if isinstance(prompt, str):
        return fields | {"text": _utf8(prompt, "the prompt")}
    if len(prompt) and isinstance(prompt[0], Mapping):
        return fields | {"messages_json": _messages(prompt)}
    return fields | {"tokens": [operator.index(token) for token in prompt]}


def _find_llguidance() -> None:
    """Point the runtime at llguidance's Python extension, which also exports llguidance's C API."""
    package = importlib.util.find_spec("llguidance")
    spec = package and PathFinder.find_spec("_lib", package.submodule_search_locations)
    if spec and spec.origin:
        _native.set_grammar_library(os.fsencode(spec.origin))


def ending_fields(stop: Any, schema: Any, grammar: str | None) -> dict[str, Any]:
    """Return the request's fields for stop strings and for constrained decoding."""
    if schema is not None or grammar is not None:
        _find_llguidance()
    stops = [stop] if isinstance(stop, str) else stop or ()
    return {
        "stop": [_utf8(text, "a stop string") for text in stops],
        "json_schema": (_utf8 if isinstance(schema, str) else _json)(schema, "the schema"),
        "grammar": None if grammar is None else _utf8(grammar, "the grammar"),
    }

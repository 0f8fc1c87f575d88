"""Converts a pipeline's inputs and settings to fields of the C struct `depute_request`."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from depute import _reading
from depute.errors import InputError
from depute.runtime import prompts

# The flags of pipeline.h.
_TRUNCATE, _RAW_SCORES, _GROUP_ENTITIES, _TIMESTAMPS, _TRANSLATE = 1, 2, 4, 8, 16
_ALL = 2**62
# The settings that each task takes, with their defaults.
_GENERATING = {"max_new_tokens": None, "num_beams": None}
SETTINGS: dict[str, dict[str, Any]] = {
    "automatic-speech-recognition": {
        "return_timestamps": False,
        "language": None,
        "task": None,
        **_GENERATING,
    },
    "feature-extraction": {"truncation": False},
    "image-classification": {"top_k": 5, "function_to_apply": None},
    "image-feature-extraction": {},
    "image-segmentation": {},
    "object-detection": {"threshold": 0.5},
    "text-classification": {"top_k": 1, "function_to_apply": None, "truncation": False},
    "text-generation": {"max_new_tokens": None, "return_full_text": True},
    "image-text-to-text": {"text": None, "max_new_tokens": None, "return_full_text": True},
    "text2text-generation": {"truncation": False, **_GENERATING},
    "token-classification": {"aggregation_strategy": "none", "truncation": False},
}
# The flag that each value of a setting stands for.
_FLAGS: dict[str, dict[Any, int]] = {
    "aggregation_strategy": {None: 0, "none": 0, "simple": _GROUP_ENTITIES},
    "function_to_apply": {None: 0, "none": _RAW_SCORES},
    "return_timestamps": {None: 0, False: 0, True: _TIMESTAMPS},
    "task": {None: 0, "transcribe": 0, "translate": _TRANSLATE},
    "truncation": {False: 0, True: _TRUNCATE},
}


def _text(value: Any) -> bytes:
    if not isinstance(value, str):
        raise InputError(f"the file's task takes text, but it got a {type(value).__name__}")
    if "\0" in value:
        raise _reading.not_utf8("the input")
    return value.encode(errors="surrogatepass")


def _text_fields(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping) and "text" in value and value.keys() <= {"text", "text_pair"}:
        return {key: _text(text) for key, text in value.items()}
    if is_chat(value):
        return prompts.prompt_fields(value)
    return {"text": _text(value)}


def is_chat(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(x, Mapping) and "role" in x for x in value)
    )


def _image_fields(value: Any) -> dict[str, Any]:
    return {"pixels": prompts.pixels_of(value)}


def _audio_fields(value: Any) -> dict[str, Any]:
    rate = 0
    if isinstance(value, (str, bytes, os.PathLike)):
        value, rate = _reading.read_audio(value)
    elif isinstance(value, Mapping) and "sampling_rate" in value:
        value, rate = value.get("raw", value.get("array")), value["sampling_rate"]
    samples = np.asarray(value)
    if samples.dtype.kind != "f" or samples.ndim not in (1, 2):
        raise InputError(
            f"the audio is {samples.dtype}{list(samples.shape)}. Give a path, or floats from -1 "
            'to 1, alone or as {"raw": samples, "sampling_rate": rate}'
        )
    # Channels may come first or last, and are the shorter dimension.
    if samples.ndim == 1:
        samples = samples[:, None]
    elif 0 < len(samples) < samples.shape[1]:
        samples = samples.T
    return {
        "samples": np.ascontiguousarray(samples, np.float32),
        "sample_rate": _count("sampling_rate", rate or None),
    }


def _count(name: str, value: Any) -> int:
    """Validate a positive count. None becomes 0, which the C++ runtime takes as its default."""
    if value is not None and not (isinstance(value, (int, np.integer)) and value > 0):
        raise InputError(f"{name} is {value!r}, but a whole number from 1 is needed")
    return min(int(value or 0), _ALL)


def setting_fields(settings: Mapping[str, Any]) -> dict[str, Any]:
    flags = 0
    for name in settings.keys() & _FLAGS.keys():
        if settings[name] not in list(_FLAGS[name]):
            raise InputError(
                f"{name} is {settings[name]!r}, but depute takes one of {list(_FLAGS[name])}"
            )
        flags |= _FLAGS[name][settings[name]]
    language = settings.get("language")
    return {
        "flags": flags,
        "top_k": _count("top_k", settings.get("top_k")) or _ALL,
        "threshold": float(settings.get("threshold", 0)) or -1.0,
        "language": language and _text(language).lower().strip(b"<|>"),
        "max_tokens": _count("max_new_tokens", settings.get("max_new_tokens")),
        "beams": _count("num_beams", settings.get("num_beams")),
    }


# The function that converts each kind of input.
INPUT_FIELDS = {"text": _text_fields, "image": _image_fields, "audio": _audio_fields}

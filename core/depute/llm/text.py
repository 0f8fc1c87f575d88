"""Serializes a tokenizer and its chat template, and checks that the C++ tokenizer matches them."""

import json
from typing import Any

from depute import _native
from depute.errors import Error, ExportError

TOKENIZER, CHAT = "get_tokenizer", "get_chat_template"
# The flag DEPUTE_TEXT_SPECIAL of text.h, with which special tokens are recognized in text.
_SPECIAL = 2
# The C++ tokenizer is checked on these texts, and on tokens from all over the vocabulary.
_TEXTS = (
    " The quick fox isn't 12,345.6 miles away -- we've DON'T!  \t\r\n\n  def f(x): return x**2 ",
    "Größe naïve İ ﬁ ½ \uff21 e\u0301 ΟΔΟΣ Съешь 東京は日本の首都です。한국어",
    "مَرْحَبًا नमस्ते สวัสดี 👩\u200d👧\u00a0\u200b",
    "1234567 1000 in 2024 你好。\n《中文》、コーヒー",
)
_TURNS = [("user", ' Hi,\n\n"you"! '), ("assistant", "Hello.\n"), ("user", "Größe 東京?")]


def describe(tokenizer: Any, *, chat: bool = True) -> dict[str, str]:
    """Serialize a transformers tokenizer, as the values of the file's constant methods by name.

    Raises ExportError if the C++ tokenizer or chat template gives other results than transformers.
    """
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ExportError(
            f"{type(tokenizer).__name__} is not built on the tokenizers library. Export the model "
            "itself with no tokenizer, and give it token ids"
        )
    template = tokenizer.chat_template if chat else None
    templates = template if isinstance(template, dict) else {"default": template}
    template = templates.get("default")
    more = {"tool_template": templates["tool_use"]} if "tool_use" in templates else {}
    names = {k: v for k, v in tokenizer.special_tokens_map.items() if isinstance(v, str)}
    # Earlier calls leave their padding and truncation in the tokenizer.
    theirs = type(tokenizer.backend_tokenizer).from_str(tokenizer.backend_tokenizer.to_str())
    theirs.no_padding(), theirs.no_truncation()
    stored = {
        TOKENIZER: _compact(theirs.to_str()),
        CHAT: json.dumps({"template": template, "variables": names} | more),
    }
    try:
        ours = _native.Tokenizer(*stored.values())
        problem = _tokenizer_problem(ours, theirs) or (template and _chat_problem(ours, tokenizer))
    except Error as error:
        problem = str(error)
    if problem:
        raise ExportError(
            f"depute cannot match the model's tokenizer: {problem}. Export the model itself with a "
            "simpler tokenizer or none, and report this"
        )
    return stored


def _tokenizer_problem(ours: Any, theirs: Any) -> str | None:
    size = theirs.get_vocab_size()
    spread = [list(range(start, size, size // 50 + 1)) for start in range(8)]
    for text in (*_TEXTS, *(theirs.decode(ids, skip_special_tokens=False) for ids in spread)):
        if ours.encode(text, _SPECIAL) != (ids := theirs.encode(text).ids):
            return f"it gives other ids for {text!r:.80}"
        if ours.decode(ids, 0) != theirs.decode(ids):
            return f"it decodes the ids of {text!r:.80} differently"
    return None


def _chat_problem(ours: Any, tokenizer: Any) -> str | None:
    for turns in (_TURNS[:1], _TURNS, [("system", "Be brief."), *_TURNS]):
        messages = [{"role": role, "content": content} for role, content in turns]
        try:
            want = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_dict=False
            )
        except Exception:  # A template may refuse a role, with an exception of its own choice.
            continue
        if ours.encode_chat(json.dumps(messages)) != want:
            return f"its chat template gives another prompt for {len(turns)} messages"
    return None


def _compact(stored: str) -> str:
    """Write BPE merges as strings instead of pairs, which takes less memory to parse."""
    whole = json.loads(stored)
    lines = [" ".join(pair) for pair in whole["model"].get("merges", ())]
    if not lines or any(line.count(" ") != 1 or line.startswith("#version") for line in lines):
        return stored
    whole["model"]["merges"] = lines
    return json.dumps(whole, ensure_ascii=False, separators=(",", ":"))

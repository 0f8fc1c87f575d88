"""Seeds for text.cpp: a small tokenizer of each kind, and each template of the tests."""

import base64
import json
import struct

from tests.text.support import SENTENCES
from tests.text.test_templates import MESSAGES, TEMPLATES
from tests.text.test_tokenizers import KINDS, trained

TOKENS = ["<unk>", "<s>", "</s>", "e", "t", "h", "th", "##e", "▁", "<0x41>"]
EMPTY = {"model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}}


def charsmap():
    """A double-array trie that maps "e" to "é"."""
    units = [0] * 256
    units[ord("e")], units[ord("e") ^ 1] = 1 << 10 | 1 << 8 | ord("e"), 1 << 31
    return base64.b64encode(struct.pack("<257I", 1024, *units) + "é\0".encode()).decode()


def small(kind):
    whole = json.loads(trained(kind).to_str())
    scored = [[token, -1.0 - i] for i, token in enumerate(TOKENS)]
    whole["model"]["vocab"] = scored if kind == "unigram" else {t: i for i, t in enumerate(TOKENS)}
    whole["model"] |= {"merges": [["t", "h"]]} if "merges" in whole["model"] else {}
    return whole


def seeds():
    precompiled = {"normalizer": {"type": "Precompiled", "precompiled_charsmap": charsmap()}}
    tokenizers = {kind: small(kind) for kind in KINDS} | {"precompiled": EMPTY | precompiled}
    text = f"<s> Fox <mask>{' '.join(SENTENCES)[::5]}"
    for kind, tokenizer in tokenizers.items():
        yield kind, "\0".join([json.dumps(tokenizer, separators=",:"), "", "", text]).encode()
    for index, template in enumerate(TEMPLATES):
        parts = [json.dumps(EMPTY), template, json.dumps(MESSAGES), ""]
        yield f"template-{index}", "\0".join(parts).encode()

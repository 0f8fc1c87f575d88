"""Texts that are hard to tokenize, and a comparison with the `tokenizers` library."""

# ruff: noqa: RUF001

import json
import random
import unicodedata

from depute import _native

NO_FRAME, SPECIAL = 1, 2
SENTENCES = [
    "The quick brown fox isn't 12,345.67 miles away -- we've DON'T it's!  \t\n\n  end ",
    "Größe, Ångström, naïve café; İstanbul'da ıslak ǅ ﬁne ½ ™ Ａｂｃ é̱ ΟΔΟΣ",
    "Съешь же ещё этих мягких французских булок. Καλημέρα κόσμε.",
    "東京は日本の首都です。中文分词，ｶﾞｷﾞ 한국어 문장 한 𠀀𪜀",
    "مَرْحَبًا بالعالم ٠١٢ שָׁלוֹם עולם नमस्ते दुनिया क़ि สวัสดีชาวโลก ພາສາ ქართული አማርኛ",
    "👩‍👩‍👧‍👦 🇫🇷 ❤️ \u200b\u00a0\u180e\u2028\u3000\ufeff\u00ad\x00\x1c\x7f\ufffd ▁ Ġ ##ing",
    "def f(x):\r\n    return {'a': x**2}  # https://example.org/?q=1&r=<b>",
]


def random_text(seed, length, extras=()):
    """Mostly assigned characters from anywhere in Unicode, in short runs between ordinary ones."""
    rng, parts = random.Random(seed), []
    for _ in range(length):
        code = rng.randrange(rng.choice([0x80, 0x800, 0x3400, 0x10000, 0x20000, 0x110000]))
        near = [chr(min(code + rng.randrange(8), 0x10FFFF)) for _ in range(rng.randrange(3))]
        parts += [c for c in near if unicodedata.category(c) != "Cs"]
        parts.append(rng.choice(["", "", " ", "  ", "a", "\u0301", "the ", "\n", *extras]))
    return "".join(parts)


def native(tokenizer, template=None, **variables):
    chat = json.dumps({"template": template, "variables": variables})
    return _native.Tokenizer(tokenizer.to_str(), chat)


def assert_same(theirs, ours, text):
    for flags in (SPECIAL, NO_FRAME):
        theirs.encode_special_tokens = not flags & SPECIAL
        want = theirs.encode(text, add_special_tokens=not flags & NO_FRAME).ids
        if (got := ours.encode(text, flags)) != want:
            at = next(i for i, pair in enumerate(zip([*got, 0], [*want, -1])) if len(set(pair)) > 1)  # noqa: B905
            near = [
                [theirs.id_to_token(i) for i in ids[max(at - 2, 0) : at + 3]] for ids in (got, want)
            ]
            raise AssertionError(f"token {at}: {near[0]!a} for {near[1]!a}")
        assert ours.decode(want, flags) == theirs.decode(want, not flags & SPECIAL)

"""The native tokenizer gives the ids and the text that the `tokenizers` library does."""

import json

import pytest
import tokenizers
from tokenizers import AddedToken, Regex, decoders, models, processors, trainers
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

import depute
from depute import _native
from tests.text.support import NO_FRAME, SENTENCES, SPECIAL, assert_same, native, random_text

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
FRAME = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
FROM_BYTES = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
# Each has a model, a normalizer, a pre-tokenizer and a decoder.
KINDS = {
    "gpt2": lambda: (models.BPE(), None, p.ByteLevel(), decoders.ByteLevel()),
    "llama3": lambda: (
        models.BPE(ignore_merges=True),
        n.NFC(),
        p.Sequence([p.Split(Regex(LLAMA3), "isolated"), p.ByteLevel(False, use_regex=False)]),
        decoders.ByteLevel(),
    ),
    "llama2": lambda: (
        models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True),
        n.Sequence([n.Prepend("▁"), n.Replace(" ", "▁")]),
        None,
        decoders.Sequence([*FROM_BYTES, decoders.Strip(" ", 1)]),
    ),
    "mistral": lambda: (
        models.BPE(unk_token="<unk>", fuse_unk=True),
        n.Sequence([n.NFKD(), n.StripAccents(), n.Strip()]),
        p.Sequence([p.Digits(True), p.Metaspace(prepend_scheme="first", split=False)]),
        decoders.Metaspace(prepend_scheme="first"),
    ),
    "bert": lambda: (
        models.WordPiece(unk_token="<unk>"),
        n.BertNormalizer(),
        p.BertPreTokenizer(),
        decoders.WordPiece(),
    ),
    "unigram": lambda: (
        models.Unigram(),
        n.Sequence([n.NFKC(), n.Lowercase(), n.Replace(Regex(" {2,}"), " ")]),
        p.Sequence([p.WhitespaceSplit(), p.Metaspace()]),
        decoders.Metaspace(),
    ),
    "words": lambda: (
        models.WordLevel(unk_token="<unk>"),
        None,
        p.Sequence(
            [p.Split("e", "merged_with_previous"), p.Punctuation("contiguous"), p.Whitespace()]
        ),
        None,
    ),
}
PRETRAINED = """
openai-community/gpt2 HuggingFaceTB/SmolLM2-135M-Instruct google-bert/bert-base-cased
google-bert/bert-base-uncased google-t5/t5-small FacebookAI/xlm-roberta-base FacebookAI/roberta-base
"""


def trained(kind):
    model, *steps = KINDS[kind]()
    made = tokenizers.Tokenizer(model)
    for name, step in zip(["normalizer", "pre_tokenizer", "decoder"], steps, strict=True):
        step and setattr(made, name, step)
    settings = {"special_tokens": ["<unk>", "<s>", "</s>", *BYTES], "show_progress": False}
    trainer = getattr(trainers, f"{type(model).__name__.replace('BPE', 'Bpe')}Trainer")
    extra = {"unk_token": "<unk>"} if kind == "unigram" else {}
    made.train_from_iterator([*SENTENCES * 2, random_text(0, 500)], trainer(**settings, **extra))
    # The byte tokens belong in the vocabulary, but are not special.
    whole = json.loads(made.to_str())
    made = tokenizers.Tokenizer.from_str(
        json.dumps(whole | {"added_tokens": whole["added_tokens"][:3]})
    )
    made.add_special_tokens([AddedToken("<mask>", lstrip=True), AddedToken("<eot>", rstrip=True)])
    made.add_tokens([AddedToken("Fox", single_word=True), AddedToken("qui", normalized=False)])
    made.post_processor = FRAME
    return made


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_tokenizer(kind):
    ours = native(theirs := trained(kind))
    extras = ["<s>", "<mask>", "<eot>", "Fox", "fox", "qui", "</s"]
    for text in ["", " ", *SENTENCES, *(random_text(seed, 300, extras) for seed in range(30))]:
        assert_same(theirs, ours, text)


@pytest.mark.parametrize("kind", ["gpt2", "llama2", "bert", "unigram"])
def test_a_stream_gives_the_whole_text_and_never_half_a_character(kind):
    ours = native(trained(kind))
    ids = ours.encode(" ".join(SENTENCES[:4]) + " end", NO_FRAME)
    ours.start_stream(ids[:3])
    streamed = "".join(map(ours.stream, ids[3:]))
    assert ours.decode(ids[:3], 0) + streamed == ours.decode(ids, 0)


@pytest.mark.parametrize("kind", ["gpt2", "llama2"])
@pytest.mark.parametrize("prompt", ["say 鬱鬱鬱", "hi 😀😀\n", "😀😀😀", "bad \ufffd"])
@pytest.mark.parametrize("reply", ["x the", "😀 the"])
def test_a_stream_after_a_prompt_that_ends_in_byte_tokens(kind, prompt, reply):
    ours = native(trained(kind))
    before, whole = (ours.encode(text, NO_FRAME) for text in (prompt, prompt + reply))
    assert whole[: len(before)] == before
    ours.start_stream(before)
    assert "".join(map(ours.stream, whole[len(before) :])) == reply


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?=(\d{3})+(?!\d))",
        r"\p{N}{1,3}+",
        r"[\p{Han}]+",
        r"\P{Katakana}+",
        r"\w+|[^\w\s]+",
        r"\d*",
    ],
)
@pytest.mark.parametrize("use", ["split", "replace"])
def test_patterns_mean_what_they_do_in_oniguruma(pattern, use):
    text = "1234567 1000 in 2024 你好。《中文》、コーヒー किताब x² a_b"
    theirs = tokenizers.Tokenizer(models.WordLevel(unk_token="<unk>"))
    if use == "split":
        theirs.pre_tokenizer = p.Split(Regex(pattern), "isolated")
    else:
        theirs.normalizer = n.Replace(Regex(pattern), "|")
    theirs.train_from_iterator([text], trainers.WordLevelTrainer(special_tokens=["<unk>"]))
    assert_same(theirs, native(theirs), text)


def test_added_tokens_that_strip_spaces():
    theirs = trained("gpt2")
    theirs.add_tokens([AddedToken("\n\n", normalized=False)])
    theirs.post_processor = processors.ByteLevel(trim_offsets=True)
    ours, text = native(theirs), "the <mask> fox"
    assert list(map(tuple, ours.offsets(text, SPECIAL))) == theirs.encode(text).offsets
    assert_same(theirs, ours, "<eot>\n\nthe")


@pytest.mark.parametrize("kind", ["gpt2", "bert", "unigram"])
def test_each_token_knows_where_it_came_from(kind):
    ours = native(theirs := trained(kind))
    for text in (SENTENCES[0], *SENTENCES[2:5]):
        characters = [
            tuple(len(text.encode()[:at].decode()) for at in pair)
            for pair in ours.offsets(text, SPECIAL)
        ]
        assert characters == theirs.encode(text).offsets


@pytest.mark.parametrize(
    "change, message",
    [
        ({"normalizer": {"type": "Nmt"}}, 'normalizer "Nmt", which depute lacks'),
        ({"model": {"vocab": {}, "merges": ["a b"]}}, 'vocabulary lacks "'),
        ({"model": 3}, "JSON is damaged"),
        (
            {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "("}, "invert": False}},
            "regular",
        ),
    ],
)
def test_what_it_cannot_read_is_refused(change, message):
    with pytest.raises(depute.LoadError, match=message):
        _native.Tokenizer(json.dumps(json.loads(trained("gpt2").to_str()) | change), "{}")


def test_text_that_is_too_long_or_not_utf8_is_refused():
    ours = native(trained("gpt2"))
    for text, message in [(b"a" * (2**24 + 1), "the most is 16777216"), (b"ab\xff", "at byte 2")]:
        with pytest.raises(depute.InputError, match=message):
            ours.encode(text, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", PRETRAINED.split())
def test_a_megabyte_on_a_pretrained_tokenizer(name):
    import transformers

    for theirs in (
        tokenizers.Tokenizer.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name).backend_tokenizer,
    ):
        theirs.no_truncation(), theirs.no_padding()
        ours, added = native(theirs), list(map(str, theirs.get_added_tokens_decoder().values()))
        words = " ".join(SENTENCES).split(" ")
        mixed = " ".join(words[i * i % 1009 % len(words)] for i in range(110_000))
        assert len(mixed.encode()) > 2**20
        for text in (mixed, *(random_text(seed, 5000, added[:3]) for seed in range(20))):
            assert_same(theirs, ours, text)

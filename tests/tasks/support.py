"""Tiny checkpoints with random weights, saved as transformers saves real ones."""

import string

import pytest
import torch
import transformers as hf

from depute.tasks.comparison import differences

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "dog", *string.punctuation]
WORDS += [f"{prefix}{letter}" for prefix in ("", "##") for letter in string.ascii_lowercase]
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
# The weights are large enough for an answer to depend on the whole input.
SIZES |= {"num_hidden_layers": 1, "initializer_range": 0.5}


def word_pieces():
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    return hf.BertTokenizer(vocab=vocabulary, model_max_length=96)


def saved(folder, kind, config, *companions):
    torch.manual_seed(0)
    for part in (kind(config), *companions):
        part.save_pretrained(folder)
    return folder


def bert(folder, kind, **settings):
    config = hf.BertConfig(vocab_size=len(WORDS), max_position_embeddings=96, **SIZES | settings)
    return saved(folder, kind, config, word_pieces())


def assert_answers(got, want):
    assert not list(differences(got, want))


def assert_nearly(got, want):
    """The same structure, with its numbers to four places."""
    if isinstance(want, (list, dict)):
        assert len(got) == len(want)
        for key in want if isinstance(want, dict) else range(len(want)):
            assert_nearly(got[key], want[key])
    else:
        assert got == (want if isinstance(want, str) else pytest.approx(want, abs=1e-4))

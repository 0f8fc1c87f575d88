"""The tasks that take text, against transformers."""

import json
import sys

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import save_file

import depute
from tests import RELEASED
from tests.helpers.builds import check
from tests.helpers.common import slow_but
from tests.tasks.support import WORDS, assert_nearly, bert, saved, word_pieces

TEXT, PAIR = "The cat, naïve 東 dog!", {"text": "a cat", "text_pair": "the dog barks"}


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    folder = bert(tmp_path_factory.mktemp("bert"), hf.BertForSequenceClassification, num_labels=3)
    depute.tasks.export(folder).save(folder / "model.pte")
    return folder


@pytest.mark.parametrize("inputs", [TEXT, PAIR, [TEXT, "dog"], [PAIR, PAIR]], ids=str)
@pytest.mark.parametrize(
    "settings", [{}, {"top_k": 2}, {"top_k": None, "function_to_apply": "none"}]
)
def test_classification_has_transformers_structures(classifier, inputs, settings):
    want = hf.pipeline("text-classification", str(classifier))(inputs, **settings)
    assert_nearly(depute.pipeline(classifier / "model.pte")(inputs, **settings), want)


@pytest.mark.parametrize("lengths", [(200, 3), (3, 200), (60, 70), (70, 60), (60, 60)])
def test_a_long_pair_is_truncated_only_if_asked(classifier, lengths):
    pair = dict(zip(PAIR, ("cat a " * (n // 2 + 1) for n in lengths), strict=True))
    ours = depute.pipeline(classifier / "model.pte")
    with pytest.raises(depute.InputError, match=r"has \d+ tokens, but the model takes at most 96"):
        ours(pair)
    want = hf.pipeline("text-classification", str(classifier))(pair, truncation=True)
    assert_nearly(ours(pair, truncation=True), want)


@pytest.mark.parametrize(
    "inputs, settings, message",
    [
        ("", {}, "the text is empty"),
        (" \n", {}, "the text is empty"),
        ([], {}, "list of inputs is empty"),
        ("a\ud800", {}, "not valid UTF-8"),
        (np.zeros(3), {}, "takes text, but it got a ndarray"),
        ("a", {"topk": 1}, "no setting topk. It has: top_k"),
        ("a", {"top_k": 0}, "whole number from 1"),
    ],
)
def test_a_wrong_call_names_its_cause(classifier, inputs, settings, message):
    with pytest.raises(depute.InputError, match=message):
        depute.pipeline(classifier / "model.pte")(inputs, **settings)


def test_a_tokenizer_may_truncate_from_the_left(tmp_path):
    folder = bert(tmp_path, hf.BertForSequenceClassification)
    hf.AutoTokenizer.from_pretrained(folder, truncation_side="left").save_pretrained(folder)
    text = "cat " * 90 + "dog a " * 40
    want = hf.pipeline("text-classification", str(folder))(text, truncation=True)
    assert_nearly(depute.pipeline(depute.tasks.export(folder).buffer)(text, truncation=True), want)


def test_it_needs_neither_torch_nor_transformers(classifier):
    script = (
        "import sys, depute; print(depute.pipeline('model.pte')('cat')[0]['label'],"
        "{'torch', 'transformers', 'tokenizers'} & {*sys.modules})"
    )
    want = hf.pipeline("text-classification", str(classifier))("cat")[0]["label"]
    assert check(sys.executable, "-c", script, cwd=classifier).split() == [want, "set()"]


def test_forward_still_takes_ids_and_a_mask(classifier):
    inputs = word_pieces()(TEXT, return_tensors="pt", return_token_type_ids=False)
    want = hf.AutoModelForSequenceClassification.from_pretrained(classifier)(**inputs).logits
    assert_nearly(depute.load(classifier / "model.pte")(**inputs)["logits"].tolist(), want.tolist())


@pytest.mark.parametrize(
    "shapes", [{"batch": 3, "length": 40}, {"batch": (1, 4), "length": (8, 40)}]
)
def test_a_reranker_in_fixed_or_bounded_shapes(tmp_path, shapes):
    folder = bert(tmp_path, hf.BertForSequenceClassification, num_labels=1)
    module = depute.load(depute.tasks.export(folder, **shapes).buffer)
    assert module.meta().inputs[2].name == "token_type_ids"
    assert module.meta().inputs[2].shape == (np.max(shapes["batch"]), 40)
    documents = ["a", "the dog", "cat cat"]
    pairs = word_pieces()(["cat"] * 3, documents, padding=True, return_tensors="pt")
    logits = hf.AutoModelForSequenceClassification.from_pretrained(folder)(**pairs).logits[:, 0]
    want = [
        {"corpus_id": i, "score": logits[i].item()}
        for i in logits.argsort(descending=True).tolist()
    ]
    assert_nearly(depute.pipeline(module).rank("cat", documents), want)


def test_token_classification(tmp_path):
    labels = dict(enumerate(["I-LOC", "B-PER", "I-PER", "B-LOC", "O"]))
    folder = bert(tmp_path, hf.BertForTokenClassification, id2label=labels, initializer_range=0.1)
    ours = depute.pipeline(depute.tasks.export(folder).buffer)
    for way in ("none", "simple"):
        want = hf.pipeline("token-classification", str(folder))(TEXT * 2, aggregation_strategy=way)
        assert len(want) > 2
        assert_nearly(ours(TEXT * 2, aggregation_strategy=way), want)


def test_embeddings_follow_the_modules_of_sentence_transformers(tmp_path):
    folder, weight = bert(tmp_path, hf.BertModel), torch.randn(4, 32)
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3": "Normalize"}
    files = {
        "modules.json": [
            {"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in kinds.items()
        ],
        "1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True},
        "2_Dense/config.json": {"in_features": 32, "out_features": 4, "bias": False}
        | {"activation_function": "torch.nn.modules.activation.Tanh"},
    }
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(contents))
    save_file({"linear.weight": weight / 9}, folder / "2_Dense/model.safetensors")
    states = hf.BertModel.from_pretrained(folder)(**word_pieces()(TEXT, return_tensors="pt"))[0][0]
    want = (weight / 9 @ torch.cat([states[0], states.mean(0)])).tanh()
    got = depute.pipeline(depute.tasks.export(folder, length=64).buffer).encode([TEXT, "a"])
    assert got.shape == (2, 4)
    assert_nearly(got[0].tolist(), (want / want.norm()).tolist())


@pytest.mark.parametrize(
    "more", slow_but(2, [{"min_new_tokens": 9, "renormalize_logits": True}, {}])
)
def test_an_encoder_decoder_searches_as_transformers_does(tmp_path, more):
    sizes = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in
             [("layers", 1), ("attention_heads", 2), ("ffn_dim", 16)]}  # fmt: skip
    ids = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "decoder_start_token_id": 3}
    config = hf.BartConfig(
        vocab_size=len(WORDS),
        d_model=16,
        max_position_embeddings=96,
        init_std=0.5,
        forced_eos_token_id=3,
        **sizes,
        **ids,
    )
    folder = saved(tmp_path, hf.BartForConditionalGeneration, config, tokenizer := word_pieces())
    model = hf.BartForConditionalGeneration.from_pretrained(folder)
    # Make an end likely enough for beams to finish at different lengths.
    model.final_logits_bias[0, 3] = 3
    model.generation_config.update(
        num_beams=3, length_penalty=1.5, no_repeat_ngram_size=2, min_length=4, forced_bos_token_id=2
    )
    model.generation_config.update(**more)
    model.save_pretrained(folder)
    ours = depute.pipeline(depute.tasks.export(folder).buffer)
    for text in (TEXT, "dog", "the cat sat on a mat", "x y z"):
        for settings in ({}, {"num_beams": 1}, {"num_beams": 6}):
            inputs = tokenizer(text, return_tensors="pt", return_token_type_ids=False)
            (tokens,) = model.generate(**inputs, max_new_tokens=20, **settings)
            assert ours(text, max_new_tokens=20, **settings) == tokenizer.decode(tokens, True)
    model.generation_config.update(encoder_no_repeat_ngram_size=3)
    model.save_pretrained(folder)
    with pytest.raises(depute.ExportError, match="have encoder_no_repeat_ngram_size, which"):
        depute.tasks.export(folder)


def test_a_file_of_the_first_version():
    (found,) = depute.pipeline(RELEASED / "task_v1.pte")([PAIR])
    assert_nearly(found, {"label": "LABEL_0", "score": 0.8585})

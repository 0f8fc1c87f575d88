"""Reusing, saving and speculating on each kind of state gives what a fresh run gives."""

import functools
import random

import numpy as np
import pytest

import depute
from depute import llm
from tests import RELEASED
from tests.helpers.common import slow_but
from tests.llm import tiny

TEXT = list(range(5, 250, 5))
# Keys and values, a ring, a convolution's window, a recurrence, and LongRoPE.
KINDS = ["llama2", "phi3", "lfm2", "mamba", "longrope"]


@functools.cache
def exported(family, **settings):
    model = tiny.model(family)
    return model, llm.export(
        model, tokenizer=tiny.tokenizer(), chunk=5, check=False, **settings
    ).buffer


@pytest.mark.parametrize("family", slow_but(2, KINDS))
def test_any_sequence_of_prompts(family):
    (model, file), choose, text = exported(family), random.Random(0), TEXT[:30]
    ours, reused = llm.load(file), 0
    for _ in range(25):
        kept = choose.choice([len(text), len(text) - 1, len(text) - 6, choose.randrange(40)])
        text = text[: max(kept, 0) % 100] + choose.choices(TEXT, k=choose.randint(1, 12))
        stream = ours.generate(text, max_tokens=4, ignore_stop=True)
        str(stream)
        assert stream.tokens == tiny.greedy(model, text, 4)
        text, reused = text + stream.tokens, reused + stream.stats.reused_tokens
    assert reused > 150


@pytest.mark.parametrize("family", ["phi3", "lfm2", "mamba"])
def test_a_reply_can_be_dropped_without_running_the_prompt_again(family):
    model, file = exported(family)
    tiny.generated(ours := llm.load(file), TEXT, 20)
    stream = ours.generate(prompt := [*TEXT[:-2], 7, 8, 9], max_tokens=5, ignore_stop=True)
    str(stream)
    assert stream.tokens == tiny.greedy(model, prompt, 5) and stream.stats.reused_tokens >= 40


@pytest.mark.parametrize(
    ("family", "message"),
    [("phi3", "cannot go to"), ("lfm2", "cannot go to"), ("longrope", "set_length")],
)
def test_running_the_methods_out_of_order_is_an_error(family, message):
    module = depute.load(exported(family)[1])
    with pytest.raises(depute.Error, match=message):
        for start in (0, 5, 10, 15, 20, 10):
            module.run(np.array([TEXT[:5]]), np.arange(start, start + 5))


def test_a_window_is_kept_in_a_ring():
    def state_bytes(context):
        model = tiny.model("phi3", max_position_embeddings=4096)
        return llm.export(model, context=context, chunk=5, check=False).report.arena_bytes

    assert state_bytes(4096) == state_bytes(64)


@pytest.mark.parametrize("family", KINDS)
def test_a_saved_state_continues_and_holds_nothing_else(family, tmp_path):
    model, file = exported(family)
    fresh, used = llm.load(file), llm.load(file)
    tiny.generated(used, TEXT[::-1], 30)
    for name, each in (("fresh", fresh), ("used", used)):
        text = TEXT[:26] + tiny.generated(each, TEXT[:26], 3)
        each.save_state(tmp_path / name, "é")
    assert (tmp_path / "fresh").read_bytes() == (tmp_path / "used").read_bytes()
    tiny.generated(used, TEXT[::-1], 3)
    assert used.restore_state(tmp_path / "fresh") == "é"
    stream = used.generate([*text, 9], max_tokens=8, ignore_stop=True)
    str(stream)
    assert (stream.tokens, stream.stats.reused_tokens) == (tiny.greedy(model, [*text, 9], 8), 28)


def test_a_saved_chat_holds_nothing_of_another_chat(tmp_path):
    for secret in ("one", "another"):
        model = llm.load(exported("llama2")[1])
        str((chat := model.chat()).send("Hi", max_tokens=3))
        str(model.chat().send(secret, max_tokens=3))
        chat.save(tmp_path / secret)
    assert (tmp_path / "one").read_bytes() == (tmp_path / "another").read_bytes()
    assert model.restore_chat(tmp_path / "one").messages == chat.messages


def test_a_saved_chat_continues(tmp_path):
    file = exported("llama2")[1]
    chat = llm.load(file).chat("Be brief.")
    str(chat.send("Hi", adjust_logits=tiny.saying("Hello.")))
    chat.save(tmp_path / "à.chat")
    restored = llm.load(file).restore_chat(tmp_path / "à.chat")
    first, second = (each.send("More", max_tokens=5) for each in (chat, restored))
    assert (
        str(first) == str(second) and first.stats.reused_tokens == second.stats.reused_tokens > 30
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-9], "damaged or truncated"),
        (lambda data: data[:99] + b"x" + data[100:], "damaged or truncated"),
        (lambda data: b"", "no state that a language model saved"),
        (lambda data: (RELEASED / "llm_v2.state").read_bytes(), "another model's file saved it"),
    ],
)
def test_a_wrong_state_is_refused_and_loses_nothing(change, message, tmp_path):
    model, file = exported("llama2")
    tiny.generated(ours := llm.load(file), TEXT, 1)
    ours.save_state(path := tmp_path / "state")
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(depute.Error, match=message):
        ours.restore_state(path)
    assert tiny.generated(ours, TEXT, 4) == tiny.greedy(model, TEXT, 4)


def test_the_first_format_of_a_saved_state():
    ours = llm.load(RELEASED / "llm_v2.pte")
    assert ours.restore_state(RELEASED / "llm_v2.state") == "Hello there"
    stream = ours.generate(TEXT[:20], max_tokens=4, ignore_stop=True)
    str(stream)
    assert stream.stats.reused_tokens == 19
    assert stream.tokens == tiny.generated(llm.load(RELEASED / "llm_v2.pte"), TEXT[:20], 4)


@pytest.mark.parametrize(
    ("family", "scheme"),
    [("llama2", None), ("phi3", None), ("longrope", None), ("mixtral", "8da4w")],
)
@pytest.mark.parametrize("temperature", [0, 0.7])
def test_guessing_ahead_gives_the_same_logits(family, scheme, temperature):
    file = exported(family, **{"quantize": scheme, "min_snr_db": 0} if scheme else {})[1]
    prompt = TEXT[:4] * 5

    def run(**guessing):
        seen = []
        settings = {"temperature": temperature, "seed": 1, "sinks": 2, **guessing}
        hook = lambda _, logits: seen.append(logits.copy())  # noqa: E731
        return tiny.generated(
            llm.load(file), prompt, 130, adjust_logits=hook, **settings
        ), np.stack(seen)

    tokens, logits = run()
    for guessing in (
        {"prompt_lookup": True},
        {"draft": llm.load(file)},
        {"draft": llm.load(exported("lfm2")[1])},
    ):
        same_tokens, same_logits = run(**guessing)
        assert same_tokens == tokens and np.array_equal(same_logits, logits)


def test_right_guesses_save_runs():
    file = exported("llama2")[1]
    ours = llm.load(module := depute.load(file))
    tiny.generated(ours, TEXT, 2, draft=llm.load(file))
    # The second token's run has already given the logits for three more.
    assert (
        module.call("recent_logits").argmax(1).tolist()
        == tiny.generated(llm.load(file), TEXT, 5)[1:]
    )


def test_a_recurrent_model_cannot_check_guesses():
    with pytest.raises(depute.InputError, match="cannot check guessed tokens"):
        llm.load(exported("lfm2")[1]).generate(TEXT, prompt_lookup=True)

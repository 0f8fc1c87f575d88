"""Stop strings, schemas, grammars, hooks and the chat template's inputs."""

import json
import subprocess
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import depute
from depute import llm, plugins
from depute.cli.main import main
from tests import RELEASED
from tests.llm import tiny
from tests.llm.support import with_llguidance

FILE = RELEASED / "llm_v2.pte"
SCHEMA = {
    "type": "object",
    "properties": {
        "é": {"type": "string", "maxLength": 3},
        "n": {"type": "integer", "minimum": -5, "maximum": 120},
    },
    "required": ["é", "n"],
    "additionalProperties": False,
    "x-guidance": {"whitespace_flexible": False},
}


@pytest.fixture
def model():
    return llm.load(FILE)


@pytest.mark.parametrize(
    ("stop", "shown"),
    [("abd", "ab abc 日本 "), (["本", "c 日本"], "ab ab"), ("abde", "ab abc 日本 abd"), ("ab", "")],
)
def test_no_part_of_a_stop_string_is_shown(model, stop, shown):
    stream = model.generate("Hi", stop=stop, adjust_logits=tiny.saying("ab abc 日本 abd"))
    assert ("".join(stream), stream.stats.ending) == (shown, "stop")


def test_a_held_back_start_of_a_stop_string_is_shown_at_the_limit(model):
    stream = model.generate("Hi", stop="abc", max_tokens=3, adjust_logits=tiny.saying("xabc"))
    assert (str(stream), stream.stats.ending) == ("xab", "length")


def test_sampled_text_follows_a_schema(model):
    texts = {str(model.generate("Hi", schema=SCHEMA, temperature=2, seed=i)) for i in range(50)}
    for text in texts:
        jsonschema.validate(json.loads(text), SCHEMA)
    assert len(texts) > 40


def test_a_grammar_overrules_a_hook_and_guesses(model):
    def hook(_, logits):
        logits[tiny.tokenizer()("nz").input_ids] = [1e5, 1e6]

    settings = {"grammar": 'start: ("yes" | "no") "!"', "adjust_logits": hook}
    assert str(model.generate("Hi", draft=llm.load(FILE), **settings)) == "no!"


def test_a_hooks_exception_reaches_the_caller(model):
    with pytest.raises(ZeroDivisionError):
        str(model.generate("Hi", adjust_logits=lambda *_: 1 / 0))
    with pytest.raises(depute.Error, match="allows no token"):
        str(model.generate("Hi", adjust_logits=lambda _, logits: logits.fill(float("-inf"))))


def test_tools_and_variables_reach_the_template_as_text(model):
    messages = [{"role": "user", "content": "Hi"}, {"role": "tool", "content": "7"}]
    tools, tokenizer = [{"name": "é", "a": [1.5, None]}], tiny.tokenizer()
    want = tokenizer.apply_chat_template(
        messages, tools=tools, mood="x", add_generation_prompt=True
    )
    assert (
        tiny.prompt_ids(model, messages, tools=tools, variables={"mood": "x"}) == want["input_ids"]
    )
    forged = tiny.prompt_ids(
        model, messages[:1], tools=[{"<|end|>": 1}], variables={"mood": "<|start|>"}
    )
    assert [token for token in forged if token < 2] == [0, 1, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stop": [""]}, "each stop string must be"),
        ({"schema": "{"}, "cannot be followed"),
        ({"schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"schema": {}, "grammar": 'start: "a"'}, "but not both"),
        ({"grammar": "start: missing"}, "missing"),
        ({"grammar": " " * 2**21}, "at most 1048576 bytes"),
        ({"tools": [{}]}, "Give messages"),
        ({"variables": {"a": object()}}, "plain data"),
        ({"image": np.zeros((1, 1, 3), "uint8")}, "takes no image"),
    ],
    ids=range(9),
)
def test_a_refusal_loses_nothing(model, settings, message):
    expected = str(model.generate("Hi", schema=SCHEMA))
    stream = model.generate("Hi", schema=SCHEMA)
    with pytest.raises(depute.InputError, match=message):
        model.generate("Other", **settings)
    assert str(stream) == expected


def test_tools_that_a_template_would_ignore_are_refused():
    with pytest.raises(depute.InputError, match="no place for tools"):
        llm.load(RELEASED / "llm_v1.pte").chat().send("Hi", tools=[{"name": "a"}])


def test_the_command(tmp_path, capsys):
    (schema := tmp_path / "schema.json").write_text("\ufeff" + json.dumps({"const": "one two"}))
    words = ["--prompt", "Hi", "--schema", str(schema), "--stop", "two", "--draft", str(FILE)]
    assert main(["generate", str(FILE), *words, "--prompt-lookup"]) == 0
    assert capsys.readouterr().out == '"one \n'


def test_from_c(tmp_path):
    library = Path(depute.cmake_dir()).parents[1]
    links = [f"-I{depute.include_dir()}", f"-L{library}", "-ldepute", f"-Wl,-rpath,{library}"]
    source = Path(__file__).with_name("constraints.c")
    subprocess.run(["cc", "-Wall", "-Werror", source, *links, "-o", tmp_path / "app"], check=True)
    command = ["./app", FILE, plugins.find("xnnpack").library_path()]
    run = {"cwd": tmp_path, "capture_output": True, "text": True}
    assert subprocess.run(command, env=with_llguidance(tmp_path), **run).stdout == "[1, kept\n"
    assert "needs the library llguidance" in subprocess.run(command, **run).stdout

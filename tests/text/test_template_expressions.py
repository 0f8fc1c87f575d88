"""Each filter, test, method and operator on each kind of value: Jinja's answer, or a refusal."""

import json
import random

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

import depute
from tests.helpers.common import slow_but
from tests.llm import tiny
from tests.text.support import SPECIAL, native

DATA = {
    "words": "it's a\u00a0Test-case\u3000(ΟΔΟΣ straße ǆ ﬁn) ",
    "lines": 'a\r\nb\u2028"c"\n\n\x1cd\u200b\x7f<&>\n',
    "large": 2**62 + 1,
    "tiny": 1e-5,
    "round": 1e15,
    "schema": {"type": "array", "items": 2, "Title": 1, "update": 3},
    "rows": [{"k": "b", "n": [1]}, {"k": "B", "n": [2]}, {"k": "a"}],
}
VALUES = [
    *DATA,
    *("missing", "none", "true", "false", "0", "1", "(-7)", "2.5", "0.1", "(-0.0)"),
    *("''", "'007'", "' -1.5e1 '", "'.5'", "'1_0'", "'12px'", "'٣'", "'nan'", "('<' | safe)"),
    *("[]", "['b', 'a', 'A', 'B']", "[2, 1, 2]", "[none, 1]", "(2, 1, 2)", "(1,)", "range(3)"),
    *("{}", "{true: 1, none: 2, 3: 4}", "schema.keys()", "schema.items()", "([0] | select)"),
]
FILTERS = """safe string length tojson tojson(indent=0) tojson(indent='\\t') tojson(true)
tojson(sort_keys=true) trim trim(chars='it') upper lower capitalize title replace('a','_',1)
replace(old=1,new=2) indent indent(1,true,true) int int(5) int(base=16) float abs reverse items
dictsort dictsort(true) dictsort(by='value',reverse=true) map('upper')
map(attribute='n.0',default=9)
map(attribute='n',default=none) select reject('odd') selectattr('k','eq','a') rejectattr('n')
default(3) default(3,true) list first last sort sort(true,true) sort(attribute='k') min max
max(case_sensitive=true) min(attribute='k') join join('-','k') unique unique(true)
unique(attribute='k')"""
TESTS = """defined undefined none boolean integer float number string mapping callable iterable
sequence true false odd even divisibleby(2) sameas(false) sameas(none) eq(1) in([1])"""
SUFFIXES = """.items ['items'] .keys ['values'] .update .title .count .type [0] [-1] [1:] [::-1]
.get('type') .strip() .rstrip('\\n') .split() .split(none,1) .split('a') .title() .upper()
.capitalize() .replace('a','',1) .startswith('it') .startswith('t',1) .find('a') .find('a',9)
.count('a') .values()"""
OPERATORS = ["+", "-", "*", "/", "//", "%", "~", "==", "<", ">=", "in", "and", "or"]


@pytest.fixture(scope="module")
def check():
    """Compares an expression, and returns whether both gave an answer."""
    names = "".join(f"{{% set {name} = messages[0].{name} %}}" for name in DATA)
    tokenizer = tiny.tokenizer().backend_tokenizer

    def check(expression):
        template = names + "{{ " + expression + " }}"
        try:
            want = render_jinja_template([[DATA]], chat_template=template)[0][0]
        except Exception:
            return False
        try:
            ours = native(tokenizer, template)
            got = ours.decode(ours.encode_chat(json.dumps([DATA])), SPECIAL)
        except depute.LoadError:
            return False
        assert got == want, expression
        return True

    return check


def views(expression):
    yield from (expression, f"not ({expression})", f"({expression}) | list")


@pytest.mark.parametrize("name", slow_but(4, FILTERS.split()))
def test_filters(check, name):
    answered = [check(view) for value in VALUES for view in views(f"{value} | {name}")]
    assert any(answered) or name == "int(base=16)"


@pytest.mark.parametrize("name", TESTS.split())
def test_tests(check, name):
    assert sum(check(f"{value} is {name}") for value in VALUES)


@pytest.mark.parametrize("suffix", slow_but(3, SUFFIXES.split()))
def test_attributes_and_methods(check, suffix):
    answered = [check(view) for value in VALUES for view in views(f"({value}){suffix}")]
    assert any(answered) or suffix in (".startswith('t',1)", ".find('a',9)")


@pytest.mark.parametrize("operator", slow_but(len(OPERATORS), OPERATORS))
def test_operators(check, operator):
    # Jinja would fill the memory with a text that is repeated 2 ** 62 times.
    values = [value for value in VALUES if (operator, value) != ("*", "large")]
    assert sum(check(f"{a} {operator} {b}") for a in values for b in values)


@pytest.mark.parametrize(
    "expression",
    ["0 < 5 < 3", "3 > 2 > 1", "1 == 1 == true", "(3 > 2) > 1", "1 > 2 < missing.x", "-0.0"],
)
def test_chained_comparisons_and_signs(check, expression):
    assert check(expression)


def test_floats_have_pythons_digits():
    rng = random.Random(0)
    numbers = [round(rng.uniform(-180, 180), 6) for _ in range(5000)]
    numbers += [rng.random() * 10.0 ** rng.randint(-20, 20) for _ in range(1000)]
    ours = native(tiny.tokenizer().backend_tokenizer, "{{ messages }}")
    assert ours.decode(ours.encode_chat(json.dumps(numbers)), SPECIAL) == str(numbers)


@pytest.mark.parametrize("number", [2**63, 2**64, -(2**63) - 1])
def test_an_integer_past_64_bits_is_refused(number):
    ours = native(tiny.tokenizer().backend_tokenizer, "{{ messages }}")
    with pytest.raises(depute.InputError, match="does not fit 64 bits"):
        ours.encode_chat(json.dumps([number]))

"""Chat templates render as they do in transformers, in bounded time and memory."""

import json

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

import depute
from tests.llm import tiny
from tests.text.support import SPECIAL, native

CALL = {"function": {"name": "weather", "arguments": {"city": "Köln", "days": [1, 2.5, None]}}}
MESSAGES = [
    {"role": "system", "content": "  Be brief.\n"},
    {"role": "user", "content": 'It\'s "naïve", 東京?'},
    {"role": "assistant", "content": "<think>\nhm\n</think>\n\nYes.", "tool_calls": [CALL]},
    {"role": "user", "content": "Why?"},
]
TEMPLATES = [
    tiny.TEMPLATE,
    "{% for m in messages %}\n  {% if loop.first and m['role'] != 'system' %}\nS\n  {% endif %}\n"
    "  {{- bos_token + m.role | upper ~ loop.index0 }} {{ m.content | trim -}}  \n{% endfor %}\n",
    "a {# b #}\n  {#- c -#}  d\n  {%+ if true +%}\ne{% endif %}\r\n"
    "{{ '}}' }}{{ {'a': {'b': 1}} }}\n\n",
    "{% set ns = namespace(last=-1, seen=false) %}{% for m in messages[::-1] %}"
    "{% if not ns.seen and m.role == 'user' %}{% set ns.seen = true %}"
    "{% set ns.last = messages | length - loop.index %}{% endif %}{% endfor %}{{ ns.last }}",
    "{% set x = 1 %}{% for i in range(3) %}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}",
    "{{ messages[2].content.split('</think>')[-1].lstrip('\\n') }}|"
    "{{ messages[1].content[-3:-1] }}",
    "{{ messages[2].tool_calls | tojson }}{{ messages[2] | tojson(indent=2) }}{{ messages }}",
    "{% for k, v in messages[2].tool_calls[0].function.arguments | items %}{{ k }}={{ v }}"
    "{{ ', ' if not loop.last }}{% else %}none{% endfor %}{% for x in [] %}{% else %}e{% endfor %}",
    "{% macro line(m, end='.') -%} {{ m.role.title() }}{{ end }} {%- endmacro %}"
    "{% for m in messages if m.role != 'system' %}{{ line(m) + line(m, end='!') }}{% endfor %}",
    "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join('/') }}"
    "{{ messages | rejectattr('tool_calls', 'defined') | list | length }}",
    "{% for m in messages %}{% if loop.index is even %}{% continue %}{% elif loop.index > 2 %}"
    "{% break %}{% endif %}{% generation %}{{ loop.nextitem.role }}{% endgeneration %}{% endfor %}",
    "{{ dict(messages[0], a=1, **messages[3]) }}",
    "{{ 7 // 2 }} {{ -7 % 3 }} {{ 1 / 4 }} {{ 2 ** 3 * 2 + 1 }} {{ 'ab' * 2 }} {{ [1] + ['a'] }}",
    "{{ nothing | default('d') }}{{ nothing is defined }}{{ tools is none }}{{ 'a' not in 'bc' }}"
    "{{ messages[0].get('name', 0) or 'x' }}{{ not 1 == 2 and (3 if false else 4) }}",
    "{% set body %} a\nb {% endset %}{{ body | indent(2) | replace('a', '\\u00e9') }}"
    "{% filter upper %}x{% endfilter %}{{ {'b': 1, 'A': 2} | dictsort | first | first }}",
]


@pytest.fixture(scope="module")
def render():
    tokenizer = tiny.tokenizer().backend_tokenizer

    def render(template, messages=MESSAGES):
        ours = native(tokenizer, template, bos_token="<|start|>")
        return ours.decode(ours.encode_chat(json.dumps(messages)), SPECIAL)

    return render


@pytest.mark.parametrize("template", TEMPLATES)
def test_it_renders_as_transformers_does(render, template):
    settings = {"chat_template": template, "add_generation_prompt": True, "bos_token": "<|start|>"}
    assert render(template) == render_jinja_template([MESSAGES], **settings)[0][0]


def test_a_template_may_refuse_the_messages(render):
    with pytest.raises(depute.InputError, match="refuses these messages: no system role"):
        render("{{ raise_exception('no ' + messages[0].role + ' role') }}")


@pytest.mark.parametrize(
    "template, message",
    [
        (
            "{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}",
            "too much",
        ),
        ("{{ 'x' * 10 ** 12 }}", "too much"),
        (
            "{% set n = namespace(x='x') %}"
            "{% for i in range(99) %}{% set n.x = n.x + n.x %}{% endfor %}",
            "too much",
        ),
        (
            "{% set n = namespace(x=1) %}"
            "{% for i in range(90) %}{% set n.x = [n.x, n.x] %}{% endfor %}{{ n.x }}",
            "too much",
        ),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too deeply"),
        ("{{ " + "(" * 10**5 + " }}", "too deeply"),
        ("{{ 1" + " + 1" * 10**5 + " }}", "too long"),
        ("{% include 'secrets' %}", "finds include"),
        ("{{ messages | wordwrap }}", 'lacks the filter "wordwrap"'),
        ("{{ messages.append(1) }}", '"append"'),
        ("{% if true %}", "its end"),
    ],
    ids=lambda text: text[:30],
)
def test_what_is_endless_or_unknown_is_refused(render, template, message):
    with pytest.raises(depute.LoadError, match=message):
        render(template)


def test_a_template_may_cut_a_message_at_a_special_token(render):
    start, end = tiny.SPECIAL[:2]
    template = f"{{{{ messages[0].content.split('{end}')[-1] }}}}{end}"
    assert render(template, [{"role": "user", "content": f"{start}hm{end}Yes"}]) == f"Yes{end}"
    with pytest.raises(depute.InputError, match="the text of a special token"):
        render(template, [{"role": "user", "content": f"hm{end}Yes{start}"}])


def test_a_loop_whose_body_changes_its_filter_is_refused(render):
    template = (
        "{% set ns = namespace(done=false) %}"
        "{% for m in messages if not ns.done %}{% set ns.done = true %}{% endfor %}"
    )
    with pytest.raises(depute.Error, match="changes the result of its `if`"):
        render(template)

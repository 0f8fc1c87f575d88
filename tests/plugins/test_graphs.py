"""The conformance kit's random graphs, its samples of each variant, and its declared deviations."""

import re

import pytest
import torch

from depute import plugins
from depute.plugins import Unsupported, conformance
from depute.plugins.conformance import suite
from depute.plugins.conformance.generator import generate
from depute.plugins.conformance.results import Result, Results
from depute.plugins.conformance.target import Deviated, Refused
from tests.helpers.common import Fn
from tests.plugins.test_faults import check, parts

SURVEY = suite.Survey({}, ["int8", "16a8w", "8a4w"], ["big", "small"])
CASES = suite.cases_for(SURVEY, 500, "", samples=True)
TEMPLATES = [case for case in CASES.values() if case.is_graph]


def test_the_graphs_are_valid_and_hold_what_breaks_between_ops():
    graphs = [generate(seed, template).case() for seed, template in enumerate(TEMPLATES[:100])]
    assert generate(7, TEMPLATES[7]).case() == graphs[7]
    for case in graphs:
        model, runs, _ = case.build()
        assert all(x.isfinite().all() for inputs in runs for x in model(*inputs)), case.description
    patterns = {
        "two scalars": r"\* \d\.\d.*\* \d\.\d",
        "a shared weight": r"\b([WVC]\d+)\b.*\b\1\b.* with ",
        "equal weights": r"=(torch\.\w+\([\d, ]+\)).*=\1",
        "several outputs": r"\(t\d+, t\d+.* with ",
        "padding": r"padded",
        "-inf": r"torch.inf",
    }
    for what, pattern in patterns.items():
        assert sum(bool(re.search(pattern, case.description)) for case in graphs) >= 3, what


def test_every_scheme_and_variant_gets_graphs_with_and_without_splits():
    settings = {(case.scheme, case.variant, bool(case.split)) for case in TEMPLATES}
    assert len(settings) == 4 * 3 * 2
    for variant in SURVEY.variants:
        sample = [name for name, case in CASES.items() if name.startswith(f"variant/{variant}/")]
        assert len(sample) > 50 and all(CASES[name].variant == variant for name in sample)
    alone = suite.cases_for(SURVEY, 30, "big", samples=False)
    assert {case.variant for case in alone.values()} == {"big"}


def test_a_failing_graph_is_shrunk_to_a_script(toy, register):
    name = register(toy, quantizer=None, **parts(backend="SlightlyWrong"))
    results = conformance.run(name, only="graph", graphs=1)
    assert results.failed
    failure = min(results.failed, key=lambda case: len(case.script))
    assert len(re.findall(r"(?m)^ +t\d+ = ", failure.script)) == 1
    plugins.unregister(name)  # The script registers it.
    with pytest.raises(conformance.Failure, match=re.escape(failure.reason)):
        exec(failure.script, {"__name__": "script"})


def test_a_split_leaves_ops_out_or_makes_more_calls(toy, register):
    chain = Fn(lambda x: [x := (x + x * x).relu() * x for _ in range(8)][-1])
    runs = [(torch.rand(4, 9) / 9,)]
    conformance.check(name := register(toy), chain, runs, split=1)
    with pytest.raises(Unsupported, match="the suite splits the graph here"):
        conformance.check(name, chain, runs, split=2)


def test_hardware_without_nan_may_not_answer_wrongly(toy, register):
    name = register(toy, deviations=["no-nan"], **parts(backend="DropsNanAndAddsWrongly"))
    with pytest.raises(conformance.Failure, match="but PyTorch gives nan"):
        check(name, "relu/2")
    with pytest.raises(conformance.Failure):
        check(name, "add/1")


def test_coarse_rounding_has_a_limit(toy, register):
    settings = {"deviations": ["coarse-rounding"], **parts(backend="SlightlyWrong")}
    name = register(toy, **settings, **parts(partitioner="InHalf"))
    with pytest.raises(Deviated, match="rounds inside an op"):
        conformance.check(name, Fn(torch.add), [tuple(torch.randn(2, 900))])
    with pytest.raises(conformance.Failure):
        conformance.check(name, Fn(lambda x: sum([x] * 40, x)), [(torch.randn(900),)])


def test_a_refusal_of_nan_is_an_outcome_of_its_own(toy, register):
    with pytest.raises(Refused, match="it refuses NaN"):
        check(register(toy, **parts(backend="RefusesNan")), "relu/2")
    cases = [
        Result("relu/1", "passed", op="aten.relu"),
        Result("relu/2", "refused", "it refuses NaN: input 0", "aten.relu"),
        Result("relu/3", "deviated", "the hardware has no NaN", "aten.relu"),
    ]
    results = Results("toy", "native", cases)
    assert results.ok and not results.declined
    assert "1 passed, 0 declined, 1 refused, 1 deviated, 0 failed" in str(results)
    assert results.op_table().endswith("| it refuses NaN; the hardware has no NaN |")

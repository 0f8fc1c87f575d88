"""Each kind of target conforms. By default a share of the cases runs."""

import pytest

from depute.plugins import conformance
from depute.plugins.conformance.cases import all_cases
from depute_arm import ArmQuantizer, EthosUPartitioner

U55, U85 = EthosUPartitioner("ethos-u55-128"), EthosUPartitioner("ethos-u85-256")
STATIC = [name for name, case in all_cases().items() if case.form != "dynamic"]
QUANTIZED = [name for name in STATIC if name.endswith("/quantized")]


def passed(backend, only=(), scheme="int8"):
    results = conformance.run(backend, quantizer=ArmQuantizer(scheme), only=only)
    print(f"{len(results.passed)} passed, {len(results.declined)} declined, {len(results.ops)} ops")
    assert results.ok, str(results)
    return results


def test_a_share_of_tosa():
    """Many ops once, in fp16 or quantized, and a few in every form."""
    once = [name for name in STATIC if "/1/" in name][::7]
    more = ["softmax", "model/convnet", "rule/damaged-blob", "rule/threads"]
    assert len(passed("arm", [*once, *more]).ops) >= 34


def test_a_share_of_the_u55():
    assert len(passed(U55, [*QUANTIZED[::7], "rule/damaged-blob"]).passed) >= 25


@pytest.mark.slow
def test_all_of_tosa():
    results = passed("arm", [*all_cases(), "rule"])
    assert len(results.ops) >= 150
    assert [c.name for c in results.declined if "rule/" in c.name] == ["rule/state-resets"]


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "scheme"), [(U55, "int8"), (U85, "16a8w")], ids=["u55", "u85"])
def test_all_quantized_cases(backend, scheme):
    """The chips' samples are all in int8, and do not check the contract's rules on Vela's blobs."""
    rules = ["rule"] if backend is U55 else []
    assert len(passed(backend, [*QUANTIZED, *rules], scheme).ops) >= 120

"""The conformance kit catches each deliberate fault, and blames no backend that is right."""

import importlib
import os
import re
import sys

import pytest

from depute.plugins import Unsupported, conformance
from depute.plugins.conformance.cases import all_cases

STATE = {"partitioner": "StatePartitioner", "preprocess": "StatePreprocess"}


def parts(**classes):
    return {part: f"tests.plugins.faulty:{name}" for part, name in classes.items()}


def check(backend, name):
    if name.startswith("rule/"):
        return conformance.check_rule(backend, name)
    model, runs, settings = all_cases()[name].build()
    return conformance.check(backend, model, runs, **settings)


@pytest.mark.parametrize(
    "classes, case, message",
    [
        ({"backend": "SlightlyWrong"}, "add/1", "output 0 is wrong.*over 0.0001"),
        ({"backend": "SlightlyWrong"}, "model/mutated-input", "output 0 is wrong"),
        ({"backend": "DropsNan"}, "relu/2", "PyTorch gives nan"),
        ({"backend": "Stale"}, "add/1", "in run 2"),
        ({"backend": "FixedSize"}, "relu/1/dynamic", r"run 2.*float32\[3, 3, 4, 5\]"),
        ({"backend": "Halving"}, "add/1", "output 0 is wrong"),
        ({"backend": "SlightlyWrong", "partitioner": "InHalf"}, "model/same-output-twice", "3 dB"),
        ({"backend": "TwoStepsOff"}, "linear/1/quantized", "2 quantization steps"),
        ({"backend": "TwoStepsOff"}, "model/mlp/quantized", "dB noisier"),
        ({"preprocess": "Rejecting"}, "relu/1", "accepted aten.relu.default.*no activations"),
        ({"preprocess": "Throwing"}, "add/1", "failed in preprocess: KeyError"),
        ({"preprocess": "Garbling"}, "add/1", "blob is damaged"),
        ({"partitioner": "Editing"}, "add/1", "changed the graph"),
        ({"partitioner": "Tagging"}, "rule/graph-untouched", "changed the graph"),
        ({"partitioner": "WritesWeights"}, "rule/graph-untouched", "changed the graph"),
        ({"preprocess": "OnlyAlone"}, "rule/accepted-compiles", "."),
        ({"preprocess": "Stamped"}, "rule/reproducible", "a second export"),
        ({"preprocess": "HashOrdered"}, "rule/reproducible", "another process"),
        (
            {"preprocess": "Remembering", "backend": "FromMemory"},
            "rule/file-stands-alone",
            "in a new process",
        ),
        ({"backend": "AnyOption"}, "rule/unknown-option", "no_such_option"),
        ({"backend": "GlobalWeights"}, "rule/modules-independent", "another module is loaded"),
        ({"backend": "SharedScratch"}, "rule/threads", "while other threads run"),
        ({"backend": "Leaky"}, "rule/no-leak", "each run leaves behind 1 Python objects"),
        ({"backend": "IgnoresDamage"}, "rule/damaged-blob", "ran with a blob that was empty"),
        (STATE | {"backend": "NeverResets"}, "model/accumulator", "after a reset"),
        (STATE | {"backend": "NeverResets"}, "rule/state-resets", "after a reset"),
        (STATE | {"backend": "StatePerPartition"}, "rule/state-resets", "a second method"),
        (STATE | {"backend": "StatePerProcess"}, "rule/state-resets", "answer changes"),
    ],
    ids=lambda value: "+".join(value.values()) if isinstance(value, dict) else value[:24],
)
def test_a_fault_is_caught(toy, register, classes, case, message):
    with pytest.raises(conformance.Failure, match=message):
        check(register(toy, **parts(**classes)), case)


@pytest.mark.parametrize(
    "classes, case",
    [
        ({"backend": "OneStepOff"}, "linear/1/quantized"),
        ({"backend": "Halving", "partitioner": "InHalf"}, "model/same-output-twice"),
        ({"partitioner": "Int8Only"}, "linear/1/quantized"),
        ({"partitioner": "Int8Only"}, "rule/damaged-blob"),
        ({"backend": "Caching"}, "rule/no-leak"),
        ({"backend": "SlightlyWrong"}, "rule/threads"),
        (STATE | {"backend": "HoldsState"}, "model/accumulator"),
        (STATE | {"backend": "HoldsState"}, "rule/state-resets"),
    ],
    ids=lambda value: "+".join(value.values()) if isinstance(value, dict) else value,
)
def test_what_is_within_the_bounds_passes(toy, register, classes, case):
    assert check(register(toy, **parts(**classes)), case) is None


@pytest.mark.slow
def test_open_files_are_a_leak(toy, register):
    with pytest.raises(conformance.Failure, match="loaded and freed leaves behind 1 "):
        check(register(toy, **parts(backend="LeaksFiles")), "rule/no-leak")
    for descriptor in importlib.import_module("tests.plugins.faulty").LeaksFiles.opened:
        os.close(descriptor)


def test_a_backend_cannot_declare_its_way_out_of_the_bounds(toy, register):
    with pytest.raises(conformance.Failure, match=r"over 0\.001"):
        check(register(toy, tolerance=1.0, **parts(backend="SlightlyWrong")), "add/1")


def test_the_delegated_part_of_a_declined_model_must_be_right(toy, register):
    with pytest.raises(conformance.Failure, match="is wrong"):
        check(register(toy, **parts(backend="SlightlyWrong")), "model/two-clamps")


@pytest.mark.parametrize(
    "changes, case, reason",
    [
        ({}, "sin/1", "aten.sin.default: there is no rule for it"),
        ({}, "add/5", "it takes only tensors of torch.float32"),
        ({}, "model/two-clamps", "aten.clamp.default"),
        ({}, "rule/state-resets", "holds no state"),
        (parts(partitioner="Int8Only"), "linear/1", "it has only int8"),
        (parts(partitioner="Int8Only"), "model/mlp/quantized", "aten.relu.default"),
        ({"quantizer": None}, "linear/1/quantized", "has no quantizer"),
        (parts(quantizer="AnnotatesNothing"), "linear/1/quantized", "in floating point"),
    ],
)
def test_a_decline_has_its_reason(toy, register, changes, case, reason):
    with pytest.raises(Unsupported, match=re.escape(reason)):
        check(register(toy, **changes), case)


def test_quantized_forms_are_declined_without_torchao(toy, register, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchao", None)
    with pytest.raises(Unsupported, match="needs torchao"):
        check(register(toy), "linear/1/quantized")


COPY_INPUT = "memcpy(value->data, args->inputs[inputs++]->as.tensor->data, size_of(op));"


@pytest.mark.parametrize("case", ["add/1", "rule/inputs-untouched"])
def test_a_native_backend_that_writes_to_an_input(ctoy, register, case):
    info = ctoy((COPY_INPUT, COPY_INPUT + " ++*(char*)args->inputs[0]->as.tensor->data;"))
    with pytest.raises(conformance.Failure, match=r"input 0 was written to|wrote to an input"):
        check(register(info), case)


@pytest.mark.slow
def test_a_native_backend_that_leaks(ctoy, register):
    info = ctoy(("host->release(host, partition);", ""))
    with pytest.raises(conformance.Failure, match=r"leaves behind \d+ bytes of heap"):
        check(register(info), "rule/no-leak")


def test_a_native_backend_that_trusts_its_blob(ctoy, register):
    info = ctoy(("if (op->operands[i] >= index) return false;", ""))
    (result,) = conformance.run(register(info), only="rule/damaged-blob").cases
    assert result.outcome == "failed"
    assert re.search(r"crashed with signal 11.*changed at byte \d+", result.reason)


def test_a_native_backend_that_runs_half_a_blob(ctoy, register):
    info = ctoy(
        ("- read) return damaged(args->host);", "- read) continue;"),
        ("read == args->blob.size ? DEPUTE_OK : damaged(args->host)", "DEPUTE_OK"),
    )
    with pytest.raises(conformance.Failure, match="no error when the blob is cut"):
        check(register(info), "rule/damaged-blob")

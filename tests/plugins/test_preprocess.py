"""A compiler that rejects what its partitioner took, and one that sees all its partitions."""

import pytest
import torch

import depute
from depute.graph import op_name, operators
from depute.plugins import PreprocessResult, Unsupported
from tests.helpers.common import Fn, assert_runs

X = (torch.linspace(-2, 2, 12).view(3, 4),)
CHAIN = Fn(lambda x: ((x + x).relu() + x) * x + x)


@pytest.fixture
def compiler(toy):
    return toy.load("preprocess")


def rejecting(compiler, rejects):
    class Rejecting(compiler):
        def preprocess(self, exported_program, compile_specs):
            if why := rejects([op_name(node) for node in operators(exported_program.graph)]):
                raise Unsupported(why)
            return super().preprocess(exported_program, compile_specs)

    return Rejecting


def shares(program):
    partitions = program.report.partitions
    return [(p.backend, [op.split(".")[1] for op in p.ops]) for p in partitions]


def test_a_rejected_node_falls_back_with_the_compilers_message(toy, compiler, register):
    register(toy, preprocess=rejecting(compiler, lambda ops: "aten.mul.Tensor" in ops and "E17"))
    program = assert_runs(CHAIN, X, partitioners=["toy"])
    assert shares(program) == [("toy", ["add", "relu", "add"]), ("toy", ["add"])]
    (fallback,) = program.report.fallbacks
    assert (fallback.op, fallback.reason) == ("aten.mul.Tensor", "toy: its compiler says: E17")
    assert "E17" in str(program.report)


def test_a_rejected_node_goes_to_the_next_partitioner(toy, compiler, register):
    register(toy, preprocess=rejecting(compiler, lambda ops: "aten.mul.Tensor" in ops and "E17"))
    program = assert_runs(CHAIN, X, partitioners=["toy", "xnnpack"])
    assert shares(program)[1] == ("xnnpack", ["mul"])
    assert not program.report.fallbacks


def test_a_partition_that_is_too_large_is_split(toy, compiler, register):
    register(toy, preprocess=rejecting(compiler, lambda ops: len(ops) > 3 and "too large"))
    program = assert_runs(CHAIN, X, partitioners=["toy"])
    assert [len(ops) for _, ops in shares(program)] == [2, 3]
    assert not program.report.fallbacks


def test_bisection_takes_few_compilations(toy, compiler, register):
    def chain(x):
        for step in range(64):
            x = x * x if step == 40 else x.relu()
        return x

    tried = []

    def rejects(ops):
        tried.append(ops)
        return "aten.mul.Tensor" in ops and "E17"

    register(toy, preprocess=rejecting(compiler, rejects))
    program = assert_runs(Fn(chain), X, partitioners=["toy"])
    assert [len(ops) for _, ops in shares(program)] == [40, 23]
    assert len(tried) <= 16


def methods():
    return {"split": Fn(lambda x: (x + x).sin() * x), "whole": Fn(torch.relu)}


def test_preprocess_all_sees_every_partition_of_every_method(toy, compiler, register):
    seen = []

    class Together(compiler):
        def preprocess_all(self, exported_programs, compile_specs):
            seen.append({name: len(own) for name, own in exported_programs.items()})
            shared = {"toy.count": f"{sum(seen[-1].values())} partitions together".encode()}
            results = super().preprocess_all(exported_programs, compile_specs)
            return {
                m: [PreprocessResult(r.blob, shared) for r in own] for m, own in results.items()
            }

    register(toy, preprocess=Together)
    program = depute.export(methods(), X, partitioners=["toy"])
    assert seen[-1] == {"split": 2, "whole": 1}
    assert program.buffer.count(b"partitions together") == 1
    assert b"3 partitions together" in program.buffer


def test_partitions_that_compile_only_alone_are_kept(toy, compiler, register):
    class Alone(compiler):
        def preprocess_all(self, exported_programs, compile_specs):
            if sum(map(len, exported_programs.values())) > 1:
                raise Unsupported("one at a time")
            return super().preprocess_all(exported_programs, compile_specs)

    register(toy, preprocess=Alone)
    report = depute.export(methods(), X, partitioners=["toy"]).report
    assert len(report.partitions) == 3 and report.error is not None

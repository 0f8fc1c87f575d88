"""Which backend gets each op, what falls back, and what the report says about it."""

import random
import sys
import time

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute import plugins
from depute.graph import acyclic_groups, operators
from depute.partitioners import NoFallback, Restrict, auto
from depute_xnnpack import XnnpackPartitioner
from tests.helpers import toy
from tests.helpers.common import Fn, assert_close, assert_runs

X = (torch.linspace(-1, 1, 12).view(3, 4),)


@pytest.fixture
def with_toy():
    with toy.installed():
        yield


def placed(program):
    """Each partition as its backend and its ops' short names, then the fallbacks."""
    parts = [(p.backend, *(op.split(".")[1] for op in p.ops)) for p in program.report.partitions]
    return parts, [fallback.op.split(".")[1] for fallback in program.report.fallbacks]


def test_a_list_is_in_order_of_preference(with_toy):
    model = Fn(lambda self, x: self.f(x.relu()).relu().cumsum(0), f=nn.Linear(4, 4))
    first = assert_runs(model, X, partitioners=["toy", "xnnpack"])
    assert placed(first) == ([("toy", "relu"), ("xnnpack", "linear"), ("toy", "relu")], ["cumsum"])
    second = assert_runs(model, X, partitioners=["xnnpack", "toy"])
    assert placed(second) == ([("xnnpack", "relu", "linear", "relu")], ["cumsum"])


def test_lists_by_method(with_toy):
    models = {"a": nn.ReLU(), "b": nn.ReLU(), "c": nn.ReLU()}
    report = depute.export(models, X, partitioners={"a": ["toy"], "b": ["xnnpack"]}).report
    assert [(p.method, p.backend) for p in report.partitions] == [("a", "toy"), ("b", "xnnpack")]
    assert [fallback.method for fallback in report.fallbacks] == ["c"]
    with pytest.raises(depute.ExportError, match="no method 'd'"):
        depute.export(models, X, partitioners={"d": []})


def test_every_fallback_has_each_backends_reason_its_module_and_its_line(with_toy):
    class Head(nn.Module):
        def forward(self, x):
            return torch.add(x, x.exp(), alpha=2).cumsum(0)

    program = assert_runs(nn.Sequential(nn.Tanh(), Head()), X, partitioners=["toy"])
    add, cumsum = program.report.fallbacks
    assert add.reason == "toy: alpha is 2; only 1 is supported"
    assert (cumsum.reason, cumsum.module) == ("toy: there is no rule for it", "1")
    assert __file__ in add.source and "alpha=2" in add.source
    assert "alpha is 2" in str(program.report)
    assert program.report.delegated_fraction == 0.5


def test_an_op_is_decomposed_only_if_its_whole_decomposition_is_taken():
    class WithSigmoid(toy.ToyPartitioner):
        def supports(self, node):
            return node.target is torch.ops.aten.sigmoid.default or super().supports(node)

    class Listing(plugins.Preprocess):
        def preprocess(self, exported_program, compile_specs):
            return plugins.PreprocessResult(b"[]")

    with toy.installed(preprocess=Listing):
        assert placed(assert_runs(nn.SiLU(), X, partitioners=["toy"])) == ([], ["silu"])
        program = depute.export(nn.SiLU(), X, partitioners=[WithSigmoid()], check=False)
    assert placed(program) == ([("toy", "sigmoid", "mul")], [])


def test_a_cpu_backend_leaves_tuned_kernels_whole():
    model = Fn(lambda x: F.scaled_dot_product_attention(*[F.layer_norm(x, [4])[None, None]] * 3))
    report = assert_runs(model, X, partitioners=["xnnpack"]).report
    tuned = [entry.op for entry in report.tuned]
    assert tuned == ["aten.layer_norm.default", "aten.scaled_dot_product_attention.default"]


def test_a_pattern_takes_nodes_that_have_no_rule_alone(with_toy):
    def forward(x):
        shared = -x.sin()
        return (-x).exp() + shared.exp() + shared

    parts, fallbacks = placed(assert_runs(Fn(forward), X, partitioners=["toy"]))
    assert parts == [("toy", "sin", "neg", "exp"), ("toy", "exp", "add", "add")]
    assert fallbacks == ["neg"]


def test_constants_are_folded_unless_that_would_bloat_the_file():
    def forward(self, x):
        return (
            x @ (self.w.t() * 2).softmax(0) + torch.arange(1000.0).outer(torch.ones(1000))[:3, :4]
        )

    program = assert_runs(Fn(forward, w=nn.Parameter(torch.randn(4, 4))), X)
    assert placed(program)[1] == ["matmul", "outer", "slice", "slice", "add"]
    assert len(program.buffer) < 20_000


def chain(length, generator):
    graph = torch.fx.Graph()
    nodes = [graph.placeholder("x")]
    for _ in range(length):
        sources = generator.choices(nodes[-6:], k=2)
        nodes.append(graph.call_function(torch.ops.aten.add.Tensor, tuple(sources)))
    return graph, {node for node in nodes[1:] if generator.random() < 0.8}


@pytest.mark.parametrize("seed", range(20))
def test_groups_have_no_cycle_and_no_two_could_merge(seed):
    from depute.compiler.ir.subgraphs import order_with

    graph, accepted = chain(40, random.Random(seed))
    groups = acyclic_groups(graph.nodes, accepted)
    assert {node for group in groups for node in group} == accepted
    assert order_with(graph, groups) is not None
    for j in range(len(groups)):
        for i in range(j):
            others = [group for k, group in enumerate(groups) if k not in (i, j)]
            assert order_with(graph, [groups[i] + groups[j], *others]) is None


def test_the_work_of_lowering_grows_with_the_graph_and_no_faster(with_toy):
    def calls(length):
        def forward(x):
            for step in range(length):
                x = x.cos() if step % 5 == 0 else x.sin()
            return x

        edge, count = depute.to_edge(torch.export.export(Fn(forward), X)), 0

        def tally(*_):
            nonlocal count
            count += 1

        sys.setprofile(tally)
        try:
            edge.to_backend("toy").to_executorch()
        finally:
            sys.setprofile(None)
        return count

    assert calls(1000) < 10.5 * calls(100)


class Blocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
        self.body2 = nn.Linear(4, 4)

    def forward(self, x):
        return self.body2(self.body(x)).cumsum(0) + x


@pytest.mark.parametrize(
    ("limits", "left", "reason"),
    [
        ({"only_modules": ["body"]}, ["linear", "cumsum", "add"], "not in only_modules"),
        ({"skip_modules": "body.1"}, ["tanh", "cumsum"], "in skip_modules"),
        ({"skip_modules": [nn.Linear]}, ["linear"] * 3 + ["cumsum"], "in skip_modules"),
        ({"skip_ops": ["linear"]}, ["linear"] * 3 + ["cumsum"], "in skip_ops"),
        ({"only_ops": [torch.ops.aten.linear]}, ["tanh", "cumsum", "add"], "not in only_ops"),
        ({"min_ops": 2}, ["cumsum", "add"], "min_ops is 2"),
    ],
)
def test_restrict(limits, left, reason):
    program = assert_runs(Blocks(), X, partitioners=[Restrict("xnnpack", **limits)])
    assert placed(program)[1] == left
    assert any(reason in fallback.reason for fallback in program.report.fallbacks)


def test_a_misspelt_name_is_noticed():
    with pytest.raises(depute.ExportError, match='no op named .linaer.*Did you mean "linear"'):
        XnnpackPartitioner(skip_ops=["linaer"])
    with pytest.raises(depute.BackendError, match=r'"xnpack" \(installed: .*xnnpack'):
        depute.export(Blocks(), X, partitioners=["xnpack"])
    with pytest.raises(depute.ExportError, match=r"Give an instance: XnnpackPartitioner\(\)"):
        depute.export(Blocks(), X, partitioners=[XnnpackPartitioner])
    report = depute.export(
        Blocks(), X, partitioners=[Restrict("xnnpack", skip_modules="bdy")]
    ).report
    assert report.notes == ['Restrict: no op is in the module "bdy"']


def test_strict_mode():
    assert_runs(Blocks().body, X, partitioners=["xnnpack", NoFallback()])
    with pytest.raises(depute.ExportError, match=r"(?s)1 of the ops.*cumsum.*xnnpack: .*py:\d+"):
        depute.export(Blocks(), X, partitioners=["xnnpack", NoFallback()])


def test_auto_counts_the_crossings():
    def forward(small, large):
        for _ in range(20):
            large = large.tanh()
        return (large.cumsum(0)[0, 0] * small).sum().exp()

    inputs = (torch.randn(4), torch.randn(512, 512))
    npu = plugins.Cost(gflops=5000, memory_gbps=200, call_us=100, transfer_gbps=10)
    with toy.installed(cost=npu):
        program = assert_runs(Fn(forward), inputs, partitioners=auto(["toy", "xnnpack"]))
    assert [part for part in placed(program)[0] if part[0] == "toy"] == [("toy", *["tanh"] * 20)]
    note = next(note for note in program.report.notes if "1 ops from aten.exp" in note)
    assert "estimated: toy 0.1 ms (0.1 crossing)" in note and "toy is fastest" not in note
    with toy.installed(cost=npu, level="emulated"):
        assert "toy" not in str(depute.export(Fn(forward), inputs, partitioners="auto").report)


def test_auto_measures_what_a_backend_claims():
    class Sleepy(toy.ToyBackend):
        def execute(self, *args):
            time.sleep(0.05)
            super().execute(*args)

    with toy.installed(backend=Sleepy, cost=plugins.Cost(gflops=1e6, memory_gbps=1e6)):
        assert placed(assert_runs(nn.ReLU(), X, partitioners=auto(["toy"])))[1] == []
        program = assert_runs(nn.ReLU(), X, partitioners=auto(["toy"], measure=True))
        again = assert_runs(nn.ReLU(), X, partitioners=auto(["toy"], measure=True))
    assert "portable is faster (measured" in program.report.fallbacks[0].reason
    assert " ms" in program.report.notes[0] and program.buffer == again.buffer


def test_the_first_alternative_that_can_run_is_loaded():
    model = Fn(
        lambda self, x: self.f(x).relu() + self.n.add_(1), f=nn.Linear(4, 5000), n=torch.ones(1)
    )
    with toy.installed():
        parts = [depute.export(model, X, partitioners=p) for p in (["toy"], ["xnnpack"], [])]
        buffer = depute.combine([depute.combine(parts[:2]), parts[2]]).buffer
        modules = [depute.load(buffer)]
    with toy.installed(unavailable=lambda: "no device"):
        modules.append(depute.load(buffer))
        with pytest.raises(depute.BackendError, match=r"(?s)0: .*no device.*1: .*no device"):
            depute.load(depute.combine(parts[:1] * 2).buffer)
    modules.append(depute.load(buffer.replace(b"XnnpackBackend", b"UnknownBackend"), verify=False))
    assert [module.alternative for module in modules] == [0, 1, 2]
    for module in modules:
        assert module.methods == ["forward"]
        assert_close([module(*X)], model.f(*X).relu() + 2)
    assert len(buffer) < 1.2 * len(parts[2].buffer)
    with pytest.raises(depute.ExportError, match="same methods, inputs and outputs"):
        depute.combine([parts[2], depute.export(nn.ReLU(), X)])


def test_a_lowered_module_inside_a_larger_model(with_toy):
    inner = Fn(lambda a, b: {"sum": a.sin() + b, "exp": b.exp()})
    lowered = depute.lower_module(inner, X * 2, partitioner="toy")
    assert_close([lowered(*X, *X)["sum"]], inner(*X, *X)["sum"])

    def forward(self, x):
        first = self.part(x, self.f(x))
        return self.part(first["exp"], x)["sum"].cumsum(0)

    linear = nn.Linear(4, 4)
    exported = torch.export.export(Fn(forward, part=lowered, f=linear), X)
    del lowered
    program = depute.export(exported)
    assert [part[0] for part in placed(program)[0]] == ["xnnpack", "toy", "toy"]
    assert_close(depute.load(program.buffer).run(*X), Fn(forward, part=inner, f=linear)(*X))
    with pytest.raises(depute.ExportError, match="aten.cumsum"):
        depute.lower_module(Blocks(), X, partitioner="xnnpack")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda nodes: nodes[0].replace_all_uses_with(nodes[0].args[0]), "changed the graph"),
        (lambda nodes: [[nodes[0], nodes[2]]], "in a cycle"),
        (lambda nodes: [nodes[:2], nodes[1:]], "twice"),
        (lambda nodes: 1 / 0, "failed in partition: ZeroDivisionError"),
    ],
)
def test_a_partitioner_that_breaks_the_contract_is_named(with_toy, fault, message):
    class Faulty(toy.ToyPartitioner):
        def partition(self, exported_program):
            groups = fault(operators(exported_program.graph))
            spec = plugins.DelegationSpec("Toy")
            return plugins.PartitionResult([plugins.Partition(g, spec) for g in groups])

    class Editing(Faulty):
        def partition(self, exported_program):
            fault(operators(exported_program.graph))
            return plugins.PartitionResult([])

    partitioner = Editing() if "changed" in message else Faulty()
    with pytest.raises(depute.BackendError, match=f'"toy" .*{message}'):
        depute.export(Fn(lambda x: x.sin().exp().tanh()), X, partitioners=[partitioner])


class WrongExp(toy.ToyBackend):
    functions = toy.FUNCTIONS | {"exp": lambda x: np.exp(x) * np.float32(1.001)}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_check_names_the_first_partition_that_diverges(dtype):
    class Wrong(toy.ToyBackend):
        functions = toy.FUNCTIONS | {"exp": lambda x: np.exp(x) * np.float32(1.01)}

    model = Fn(lambda x: x.sin().cumsum(0).exp().cumsum(1).exp().to(dtype))
    message = r'(?s)output 0 is wrong.*partition 1, of the backend "toy" \(aten.exp.default\)'
    with toy.installed(backend=Wrong):
        with pytest.raises(depute.AccuracyError, match=message):
            depute.export(model, X, partitioners=["toy"])
        assert depute.export(model, X, partitioners=["toy"], check=False).report.error is None


def test_the_check_sees_a_wrong_buffer_and_ignores_random_values():
    def late(self, x):
        before = self.kept.cos()
        self.kept.copy_(x.exp())
        return before, torch.rand_like(x).exp()

    model = Fn(late, kept=torch.zeros(3, 4))
    with toy.installed():
        assert depute.export(model, X, partitioners=["toy"]).report.error < 1e-6
    with toy.installed(backend=WrongExp), pytest.raises(depute.AccuracyError, match="in run 2"):
        depute.export(model, X, partitioners=["toy"])


@pytest.mark.parametrize(
    ("changes", "why"), [({"slow": True}, "slow"), ({"unavailable": lambda: "no NPU"}, "no NPU")]
)
def test_a_backend_that_cannot_be_checked_is_listed(changes, why):
    with toy.installed(backend=WrongExp, **changes):
        report = depute.export(Fn(torch.exp), X, partitioners=["toy"]).report
    assert why in report.unchecked["toy"] and "Unchecked: toy" in str(report)


def test_executorchs_runtime_is_not_given_a_backend_that_it_lacks(with_toy):
    with pytest.raises(depute.ExportError, match='ExecuTorch cannot run .*"toy"'):
        depute.export(nn.ReLU(), X, partitioners=["toy"], runtime="executorch")


def test_a_backend_that_says_it_computes_in_fp16_is_held_to_that():
    def narrow(function, error=1):
        return lambda *xs: (function(*map(np.float16, xs)) * np.float16(error)).astype(np.float32)

    class Half(toy.ToyBackend):
        functions = {name: narrow(function) for name, function in toy.FUNCTIONS.items()}

    class Worse(Half):
        functions = Half.functions | {"exp": narrow(np.exp, 1.002)}

    class Declared(toy.ToyPartitioner):
        fp16 = True

    model, x = Fn(lambda x: x.sin().exp() * x), (torch.randn(2000),)
    with toy.installed(backend=Half):
        depute.export(model, x, partitioners=[Declared()])
        with pytest.raises(depute.AccuracyError, match="over 0.0001"):
            depute.export(model, x, partitioners=["toy"])
    with toy.installed(backend=Worse), pytest.raises(depute.AccuracyError, match='(?s)3 dB.*"toy"'):
        depute.export(model, x, partitioners=[Declared()])


def test_a_python_backend_learns_its_upper_bounds_at_load():
    seen = []

    class Curious(toy.ToyBackend):
        def init(self, blob, compile_specs, context):
            seen.append((context.inputs, context.outputs))
            return super().init(blob, compile_specs, context)

    shapes = (({0: torch.export.Dim("n", max=9)},),)
    with toy.installed(backend=Curious):
        depute.export(
            Fn(lambda x: (x.sin(), x.exp())), X, dynamic_shapes=shapes, partitioners="toy"
        )
    assert seen == [([("float32", (9, 4))], [("float32", (9, 4))] * 2)]


@pytest.mark.parametrize("skipped", ["tanh", "relu"])
def test_a_restriction_never_parts_a_quantized_op_from_its_conversions(skipped):
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8), nn.ReLU()).eval()
    quantized = depute.quantize(model, X, quantizer="xnnpack", calibration=[X])
    report = depute.export(quantized, partitioners=[Restrict("xnnpack", skip_ops=[skipped])]).report
    assert not [f for f in report.fallbacks if "its compiler says" in f.reason]


def test_auto_compares_two_partitioners_of_one_backend():
    program = assert_runs(nn.ReLU(), X, partitioners=auto(["xnnpack", "xnnpack"]))
    assert "xnnpack #2" in program.report.notes[0]


def test_a_lowered_module_matches_its_inputs_by_name():
    a, b = X[0], X[0] * 3
    model = Fn(lambda d: d["a"] - d["b"])
    lowered = depute.lower_module(model, ({"a": a, "b": b},), partitioner="xnnpack")
    assert torch.equal(lowered({"b": b, "a": a}), a - b)
    with pytest.raises(depute.InputError, match="mask"):
        lowered({"a": a, "b": b}, mask=a)


def test_alternatives_must_agree_on_the_order_of_their_inputs():
    model, a, b = Fn(lambda d: d["a"] - d["b"]), X[0], X[0] * 3
    parts = [depute.export(model, (x,)) for x in ({"a": a, "b": b}, {"b": b, "a": a})]
    with pytest.raises(depute.ExportError, match="inputs of forward are in the order"):
        depute.combine(parts)

"""The staged API, and files that go both ways between depute and ExecuTorch."""

import copy
import io

import pytest
import torch
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.fx.passes.infra.pass_base import PassBase, PassResult

import depute
from depute.graph import add_constant
from depute_xnnpack import XnnpackPartitioner
from tests.helpers.common import BOTH, Fn, assert_close

aten = torch.ops.aten
X = (torch.linspace(-1, 1, 12).view(3, 4),)


class ReluToSigmoid(PassBase):
    def call(self, graph_module):
        for node in graph_module.graph.find_nodes(op="call_function", target=aten.relu.default):
            node.target = aten.sigmoid.default
        return PassResult(graph_module, True)


def sum_the_result(module):
    graph = module.graph
    output = graph.output_node()
    *state, result = output.args[0]
    with graph.inserting_before(output):
        total = graph.call_function(aten.sum.dim_IntList, (result, [0]))
        total = graph.call_function(aten.add.Tensor, (total, add_constant(graph, torch.ones(4))))
    output.args = ((*state, total),)


def retrace(module):
    return torch.fx.Transformer(module).transform()


def counting():
    return Fn(lambda self, x: self.f(x).relu() * self.n.add_(1), f=nn.Linear(4, 4), n=torch.ones(1))


def test_stages_leave_their_inputs_alone():
    model = counting()
    exported = torch.export.export(model, X)
    text = str(exported)
    edge = depute.to_edge(exported)
    changed = edge.transform([ReluToSigmoid(), retrace, sum_the_result])
    lowered = changed.to_backend(XnnpackPartitioner())
    expected = (model.f(*X).sigmoid() * 2).sum(0) + 1
    lowered.to_executorch().write_to_file(file := io.BytesIO())
    assert_close(depute.load(file.getvalue()).run(*X), expected)
    assert_close([changed.exported_program().module()(*X).detach()], expected)
    assert_close([lowered.exported_program().module()(*X).detach()], expected)
    assert "call_delegate" in str(lowered.exported_program().graph)
    assert_close(depute.load(edge.to_executorch().buffer).run(*X), model.f(*X).relu() * 2)
    assert str(exported) == text and model.n == 1


def test_an_executorch_script_with_its_imports_changed():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    constants = {"size": 7, "name": "tiny", "table": torch.arange(3), "pair": [0.5, True]}
    edge = depute.to_edge_transform_and_lower(
        {"encode": torch.export.export(model, X)},
        transform_passes={"encode": [ReluToSigmoid()]},
        partitioner=[XnnpackPartitioner()],
        constant_methods=constants,
        compile_config=depute.EdgeCompileConfig(_check_ir_validity=False),
    )
    assert (edge.methods, edge.config_methods) == ({"encode"}, set(constants))
    program = edge.to_executorch(depute.ExecutorchBackendConfig(extract_delegate_segments=True))
    module = depute.load(program.buffer)
    assert_close(module.run(*X, method="encode"), model[0](*X).sigmoid())
    assert [module.call(name) for name in ("size", "name", "pair")] == [7, "tiny", [0.5, True]]
    assert_close(module.run(method="table"), torch.arange(3))


def test_mistakes_in_a_call_of_export():
    with pytest.raises(depute.ExportError, match="got a function.*Wrap"):
        depute.export(lambda x: x, X)
    with pytest.raises(depute.ExportError, match='"depute" or "executorch"'):
        depute.export(nn.ReLU(), X, runtime="onnx")
    with pytest.raises(depute.ExportError, match=r"(?s)cannot capture Fn.*test_staged.py:\d+"):
        depute.export(Fn(lambda x: x if x.sum() > 0 else -x), X)
    with pytest.raises(depute.ExportError, match=r"(?s)no uint32.*test_staged.py:\d+"):
        depute.export(Fn(lambda x: x.abs().to(torch.uint32)), X)
    with pytest.raises(depute.ExportError, match="cannot be named 'a#1'"):
        depute.export({"a#1": nn.ReLU()}, X)


def convolutional():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), Fn(lambda x: x + x.mean((2, 3), True)))


def images(order=torch.contiguous_format):
    return [(torch.randn(2, 3, 6, 7).contiguous(memory_format=order),) for _ in range(2)]


def rows(*counts):
    return [(sign * torch.rand(n, 4),) for sign, n in zip((1, -1, 1), counts, strict=True)]


def branch(self, x):
    return torch.cond(x.sum() > 0, lambda t: self.f(t), lambda t: t.cos(), (x,)) * 2


def accumulate(self, xs):
    return scan(lambda c, x: ((c + x).tanh(), self.f(x)), torch.ones(4), xs)


def halve(x):
    return while_loop(lambda t: t.abs().sum() > 1, lambda t: (t / 2,), (x,))


VARYING = (({0: Dim("n", min=2, max=6)},),)
# A model, its runs and its dynamic shapes.
PROGRAMS = {
    "plain": lambda: (convolutional(), images(), None),
    "channels-last": lambda: (convolutional(), images(torch.channels_last), None),
    "state": lambda: (counting(), rows(3, 3, 3), None),
    "dynamic": lambda: (
        Fn(lambda x: (x.t() @ x + 1, x.flatten()[None] * 2)),
        rows(3, 6, 2),
        VARYING,
    ),
    "cond": lambda: (Fn(branch, f=nn.Linear(4, 4)), rows(3, 3, 3), None),
    "map": lambda: (Fn(lambda xs: map_rows(lambda x: x.exp() * 2, xs) + 1), rows(3, 3, 3), None),
    "scan": lambda: (Fn(accumulate, f=nn.Linear(4, 2)), rows(3, 3, 3), None),
    "while": lambda: (Fn(halve), rows(3, 3, 3), None),
    "nonzero": lambda: (Fn(lambda x: (x > 0.5).nonzero() + 1), rows(3, 3, 3), None),
    "split": lambda: (Fn(lambda x: (*x.split(3, 1), *x.topk(2), x)), rows(3, 3, 3), None),
}


def executorch_method(buffer):
    from executorch.runtime import Runtime, Verification

    program = Runtime.get().load_program(buffer, verification=Verification.InternalConsistency)
    return program, program.load_method("forward")


@pytest.mark.parametrize("partitioners", BOTH, ids=str)
@pytest.mark.parametrize("name", PROGRAMS)
def test_our_file_on_executorchs_runtime(name, partitioners):
    model, runs, shapes = PROGRAMS[name]()
    options = {"dynamic_shapes": shapes, "partitioners": partitioners, "runtime": "executorch"}
    _program, method = executorch_method(depute.export(model, runs[0], **options).buffer)
    for inputs in runs:
        with torch.no_grad():
            assert_close(method.execute(inputs), model(*inputs))


def executorch_export(model, inputs, shapes=None, partitioners=(), **config):
    from executorch import exir
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

    edge = exir.to_edge_transform_and_lower(
        torch.export.export(copy.deepcopy(model), inputs, dynamic_shapes=shapes),
        partitioner=[XnnpackPartitioner() for _ in partitioners],
        constant_methods={"answer": 42},
    )
    passes = [InitializedMutableBufferPass(["n"])]
    return edge.to_executorch(exir.ExecutorchBackendConfig(passes=passes, **config))


@pytest.mark.parametrize(
    ("name", "partitioners"),
    [
        (name, partitioners)
        for name in PROGRAMS
        for partitioners in BOTH
        # ExecuTorch exports no while_loop, and no linear inside a branch that XNNPACK might take.
        if name != "while" and not (name == "cond" and partitioners)
    ],
    ids=str,
)
def test_an_executorch_file_on_our_runtime(name, partitioners):
    model, runs, shapes = PROGRAMS[name]()
    module = depute.load(executorch_export(model, runs[0], shapes, partitioners).buffer)
    assert module.run(method="answer") == [42]
    for _ in range(2):
        eager = copy.deepcopy(model)
        for inputs in runs:
            with torch.no_grad():
                assert_close(module.run(*inputs), eager(*inputs))
        module.reset()


def test_separate_weights_go_both_ways(tmp_path):
    from executorch.extension.pybindings.portable_lib import _load_for_executorch

    model, (inputs, _) = nn.Sequential(convolutional(), nn.LayerNorm(5)), images()
    paths = str(tmp_path / "ours.pte"), str(tmp_path / "ours.ptd")
    depute.export(model, inputs, runtime="executorch").save(paths[0], weights=paths[1])
    assert_close(_load_for_executorch(*paths).forward(inputs), model(*inputs))

    theirs = executorch_export(model, inputs, external_constants=True)
    theirs.write_tensor_data_to_file(tmp_path)
    module = depute.load(theirs.buffer, weights=tmp_path / "_default_external_constant.ptd")
    assert_close(module.run(*inputs), model(*inputs))


def test_executorchs_runtime_refuses_what_it_would_run_wrongly():
    model = Fn(lambda self, x: self.total.add_(x) * 2, total=torch.zeros(3, 4))
    with pytest.raises(RuntimeError):
        executorch_method(depute.export(model, X, partitioners=[]).buffer)
    with pytest.raises(depute.ExportError, match='(?s)ExecuTorch has no.*runtime="depute"'):
        depute.export(Fn(lambda x: x.cummax(0)), X, runtime="executorch")

"""What a whole-graph compiler is asked, and what it is given to compile."""

import pytest
import torch
from torch import nn

import depute
from depute import plugins
from depute.partitioners import GraphPartitioner, GraphPreprocess
from depute.plugins import BackendInfo, PreprocessResult, Unsupported
from tests.helpers.common import Fn


def ops_of(subgraph):
    return [str(n.target) for n in subgraph.module.graph.nodes if n.op == "call_function"]


@pytest.fixture
def export():
    """Exports for a compiler that lacks tanh. Returns the report, and the subgraphs that it saw."""
    asked, compiled = [], []

    class Asking(GraphPartitioner):
        backend_id = "depute_asking"

        def check(self, subgraph):
            asked.append(subgraph)
            if "aten.tanh.default" in ops_of(subgraph):
                raise Unsupported("the SDK has no tanh")

    class Compiling(GraphPreprocess):
        def compile(self, subgraph, compile_specs):
            compiled.append(subgraph)
            return PreprocessResult(b"blob")

    def export(model, *inputs, shapes=None, **members):
        partitioner = type("Partitioner", (Asking,), members)()
        settings = {"dynamic_shapes": shapes, "partitioners": [partitioner], "check": False}
        return depute.export(model, inputs, **settings).report, asked, compiled

    plugins.register(
        BackendInfo(name="asking", version="1", ids=[Asking.backend_id], preprocess=Compiling)
    )
    yield export
    plugins.unregister("asking")


def test_the_compiler_is_asked_once_about_ops_that_differ_only_in_weights(export):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2), nn.Tanh()).eval()
    report, asked, (whole,) = export(model, x := torch.randn(3, 4))
    assert list(map(ops_of, asked))[:3] == [["aten.linear.default"]] * 2 + [["aten.tanh.default"]]
    assert "the SDK has no tanh" in report.fallbacks[0].reason
    torch.testing.assert_close(whole.module(x), (model[:3](x),))


@pytest.mark.parametrize("dynamic_shapes", [False, True])
def test_dynamic_sizes_come_with_their_bounds_and_the_examples_sizes(export, dynamic_shapes):
    shapes = [{0: torch.export.Dim("rows", min=3, max=9)}]
    model, x = nn.Linear(4, 2).eval(), torch.randn(5, 4)
    report, asked, compiled = export(model, x, shapes=shapes, dynamic_shapes=dynamic_shapes)
    if not dynamic_shapes:
        assert not asked and "its sizes are dynamic" in str(report)
        return
    ((port,),) = [subgraph.inputs for subgraph in compiled]
    assert (port.shape, port.min_shape, port.max_shape) == ((None, 4), (3, 4), (9, 4))
    assert [example.shape for example in compiled[0].example_inputs] == [x.shape]


def test_a_held_buffer_is_an_extra_input_and_output(export):
    model = Fn(lambda self, x: self.total.add_(x) * 2, total=torch.ones(3))
    _, _, (whole,) = export(model, x := torch.arange(3.0), holds_state=True)
    (state,) = whole.states
    assert (state.name, len(whole.inputs), len(whole.outputs)) == ("total", 1, 1)
    torch.testing.assert_close(whole.module(x, state.initial), ((x + 1) * 2, x + 1))


def test_each_weight_is_dequantized_in_the_partition_that_uses_it(export):
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
    x = torch.randn(2, 8)
    quantized = depute.quantize(model.eval(), (x,), quantizer="xnnpack:int8-weights")
    _, _, compiled = export(quantized, x)
    expected = ["quantized_decomposed.dequantize_per_channel.default", "aten.linear.default"]
    assert list(map(ops_of, compiled)) == [expected] * 3

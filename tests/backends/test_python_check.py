"""The check in `make lint` that a backend's Python uses only public names and documented keys."""

import pytest

from tools.check_backend_python import problems


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("node.meta['constant']", "documents"),
        ("node.meta.get('declined', {})", "documents"),
        ("'state' in node.meta", "documents"),
        ("node.meta[key]", "documents"),
        ("keys = node.meta", "documents"),
        ("from depute.graph.nodes import arguments", "public surface"),
        ("from depute.graph import guards", "public surface"),
        ("from depute.format import pte", "public surface"),
        ("import depute._torch", "public surface"),
        ("import depute\ndepute.compiler.api.export()", "public surface"),
        ("from depute import graph as g\ng.nodes.writes(x)", "public surface"),
        ("from depute.partitioners import RuleTable\nRuleTable._try", "public surface"),
        ("import torch.utils._pytree as pytree", "private to torch"),
        ("from torch._ops import OpOverload", "private to torch"),
        ("import torch\ntorch._check(x)", "private to torch"),
    ],
)
def test_a_violation_is_reported(source, reason):
    ((line, problem),) = problems(source)
    assert line == len(source.splitlines())
    assert reason in problem


def test_public_uses_pass():
    source = """
import depute, torch
from depute import graph, plugins
from depute.format import flatbuffer
from depute.graph.passes import fold_batch_norm
depute.export, graph.Window, plugins.find, flatbuffer.encode, torch.ops.aten._softmax.default
node.meta["val"].shape, node.meta.get("debug_handle"), "clamp" in node.meta, torch.__version__
"""
    assert not list(problems(source))

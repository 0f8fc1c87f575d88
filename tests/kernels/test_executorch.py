"""Files of plain tensor ops go to and from ExecuTorch's runtime."""

import pytest
import torch

import depute
from tests.kernels.direct import Functions, assert_results, expressions

their_runtime = pytest.importorskip("executorch.runtime", reason="ExecuTorch is not installed")

# Chiefly the kernels that only ExecuTorch's exporter calls, and so no other test.
THEIRS = expressions(
    "x, i",
    """
    aten.t_copy(x); aten.narrow_copy(x, 1, -3, 2); aten.split_copy(x, 3, 1); x.split([1, 3])
    aten.unbind_copy(x, 1); x[:1].squeeze(0); x[None].squeeze((0, 1)); x.unsqueeze(-1); x.view(-1)
    aten.var.dim(x, [1], False); torch.var_mean(x, 0); x.clone() + 1; x.half(); x.new_empty(0)
    x.clone().copy_(i); x.clone().fill_(x[0, 0]); x.index_put((i,), x[0], True); 2 - x; x // 0.3
    x.max(1); x.topk(2); x.any(); x.prod(1); x.roll(1); x.logit(0.1); torch.arange(6) + x
    i.bitwise_left_shift(2); i % 3; i + 0.5
    """,
)


def test_their_files_run_here():
    from executorch import exir

    torch.manual_seed(0)
    inputs = torch.rand(4, 6), torch.randint(4, (6,))
    program = torch.export.export(Functions(*THEIRS.values()), inputs)
    edge = exir.to_edge(program, compile_config=exir.EdgeCompileConfig(_check_ir_validity=False))
    assert_results(THEIRS, inputs, depute.load(edge.to_executorch().buffer).run(*inputs))

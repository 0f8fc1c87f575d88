"""Whole exported programs: control flow, state, dynamic sizes, methods and weights apart."""

import io
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch._higher_order_ops import map as map_rows
from torch.export import Dim, export

import depute
import depute.program
from depute.format import debug, metadata, pte
from tests.helpers.common import Fn


def branch(x):
    return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.flip(0) * 2, (x,))


def loop(x):
    start = torch.zeros((), dtype=torch.int64)
    return torch.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x + x.flip(0)), (start, x))


def remember(self, x, y):
    self.total.add_(x[0])
    self.cache[1] = self.total
    y.mul_(2)
    return {"a": self.cache + x, "b": (x.view(-1)[2:], y)}


def ragged(x, y):
    return torch.cat([x, y]).view(-1)[: x.shape[0] + 1], x[x > 0], x.shape[0] // 2


def next_scores(self, tokens, positions):
    self.cache.index_copy_(0, positions, self.table[tokens[0]])
    return self.cache.sum(0)


def exported(model, *inputs, **settings):
    return depute.export(model, inputs, partitioners=[], check=False, **settings)


def language_model():
    model = Fn(next_scores, table=torch.randn(4, 4), cache=torch.zeros(8, 4))
    count = Dim("count", min=1, max=4)
    inputs = torch.zeros(1, 3, dtype=torch.int64), torch.arange(3)
    forward = export(model, inputs, dynamic_shapes=[({1: count}, {0: count})])
    constants = {"get_max_context_len": 8, "get_eos_ids": torch.tensor([3])}
    return depute.to_edge({"forward": forward}, constant_methods=constants).to_executorch()


def programs():
    torch.manual_seed(0)
    x, rows = torch.randn(3, 4), Dim("rows", min=2, max=6)
    layers = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.ReLU(), torch.nn.Linear(5, 2))
    dense = exported(layers, x)
    yield "dense", dense
    yield "tested", dense.with_test((x,), layers(x).detach())
    yield "alternatives", depute.combine([dense, exported(Fn(lambda x: x[:, :2] + 1), x)])
    yield "branch", exported(Fn(branch), x)
    yield "loop", exported(Fn(loop), x)
    yield "map", exported(Fn(lambda x: map_rows(lambda row: row.cumsum(0), x)), x)
    state = Fn(remember, total=torch.ones(4), cache=torch.zeros(3, 4))
    yield "state", exported(state, x, x.clone())
    shapes = [({0: rows}, {0: 2 * rows})]
    yield "dynamic", exported(Fn(ragged), x, torch.randn(6, 4), dynamic_shapes=shapes)
    yield "language", language_model()


def lean(file):
    """Without what the runtime never reads, where mutations would be wasted."""
    contents = pte.parse(memoryview(file))
    for key in (debug.KEY, metadata.REPORT_KEY):
        del contents.named_data[key]
    return b"".join(pte.serialize(contents))


def with_weights(file):
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "a.pte"), Path(folder, "a.ptd")
        depute.program.save_apart(pte.parse(memoryview(lean(file))), *paths, None)
        return b"".join(path.read_bytes() for path in paths)


def arrays():
    values = np.arange(6).reshape(2, 3)
    for name in ("<f4", ">f8", "<f2", ">i2", "|b1", ">c8", "<i8"):
        for shaped in (values, values.T, values[0, 0], values[:0]):
            np.save(file := io.BytesIO(), np.asarray(shaped, name))
            yield file.getvalue()

"""Failed runs, Ctrl-C, forks, threads and growth, with the installed runtime."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch._higher_order_ops import map as map_rows

import depute
from depute.format import schema
from tests import ROOT
from tests.fuzz.kernel_seeds import file_of
from tests.helpers.builds import check, compiled
from tests.helpers.common import BOTH, Fn, assert_close
from tests.runtime import models

FOREVER = 2**62


@pytest.fixture(scope="module")
def long_runs(tmp_path_factory):
    return compiled(ROOT / "tests/runtime/long_runs.c", tmp_path_factory.mktemp("c"))


@pytest.fixture(scope="module", params=BOTH, ids=str)
def busy(request, tmp_path_factory):
    return models.arguments(models.busy, request.param, tmp_path_factory.mktemp("busy"))


@pytest.fixture(scope="module", params=BOTH, ids=str)
def tiny(request, tmp_path_factory):
    return models.arguments(models.tiny, request.param, tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """A loop that counts up to its input."""

    def count(end):
        return torch.while_loop(lambda i: i < end, lambda i: (i + 1,), (torch.zeros_like(end),))

    path = tmp_path_factory.mktemp("loop") / "count.pte"
    depute.export(Fn(count), (torch.tensor(3),), partitioners=[]).save(path)
    return path


def python(script, *arguments):
    return check(sys.executable, Path(__file__).with_name("scripts.py"), script, *arguments)


def test_a_run_that_fails_in_a_loop_leaves_the_module_usable():
    model = Fn(lambda table, rows: map_rows(lambda row, table: table[row], rows, table))
    table, rows = torch.randn(4, 3), torch.tensor([[0, 1], [2, 3], [3, 0]])
    module = depute.load(depute.export(model, (table, rows), partitioners=[]).buffer)
    for _ in range(2):
        with pytest.raises(depute.InputError, match="index 4 is out of range"):
            module.run(table, rows + 1)
        with pytest.raises(depute.InputError, match="input 0"):
            module.run(table.double(), rows)
        assert_close(module.run(table, rows), table[rows])


def test_a_failed_run_sets_counters_back():
    """ExecuTorch's loops do that only as they end. This counts to 3, dividing by input - count."""
    values = [schema.Int(0), schema.Int(1), schema.Int(3), schema.Bool(False), schema.Int(0)]
    values += [schema.Int(0), schema.Tensor(4, 0, [], []), schema.Int(0)]
    count, one, three, done, spare, iterations, given, zero = range(8)
    names = ["add.Scalar", "sub.Scalar", "floordiv.Scalar", "ge.Scalar"]
    operators = [schema.Operator(*f"executorch_prim::{name}".split(".")) for name in names]
    operators.append(schema.Operator("aten::_local_scalar_dense", ""))
    steps = [
        schema.Move(zero, iterations),
        schema.KernelCall(4, [given, spare]),
        schema.KernelCall(1, [spare, count, spare]),
        schema.KernelCall(2, [one, spare, spare]),
        schema.KernelCall(0, [count, one, count]),
        schema.KernelCall(0, [iterations, one, iterations]),
        schema.KernelCall(3, [count, three, done]),
        schema.JumpFalse(done, 1),
        schema.Move(zero, count),
    ]
    chains = [schema.Chain([], [], list(map(schema.Instruction, steps)))]
    values = list(map(schema.Value, values))
    plan = schema.Plan("forward", None, values, [given], [iterations], chains, operators, [], [0])
    module = depute.load(file_of(plan))
    with pytest.raises(depute.InputError, match="by zero"):
        module.run(np.array(2))
    assert module.run(np.array(9)) == [3]


def test_ctrl_c_stops_a_loop_and_a_wait_for_the_module(counting):
    assert python("interrupt_loop", counting).split() == ["loop", "handler", "waiting"]


def test_ctrl_c_stops_one_long_matmul(tmp_path):
    """Whole, it would take minutes."""
    rows = torch.export.Dim("rows", max=100_000)
    model = Fn(lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x))
    shapes = [({1: rows},)]
    x = torch.randn(1, 4, 256)
    depute.export(model, (x,), partitioners=[], dynamic_shapes=shapes).save(tmp_path / "a.pte")
    assert python("interrupt_matmul", tmp_path / "a.pte").split() == ["stopped"]


def test_ctrl_c_stops_writes_to_repeated_indices(tmp_path):
    def add_to_rows(rows):
        return torch.zeros(2, 200_000).index_put((rows,), torch.ones(()), accumulate=True).max()

    shapes, rows = [({0: torch.export.Dim("rows", max=1_000_000)},)], torch.tensor([0, 1, 0])
    program = depute.export(Fn(add_to_rows), (rows,), partitioners=[], dynamic_shapes=shapes)
    program.save(tmp_path / "a.pte")
    assert python("interrupt_writes", tmp_path / "a.pte").split() == ["stopped"]


def test_ctrl_c_stops_generating(tmp_path):
    def next_scores(tokens, positions):
        end = tokens.max() * FOREVER
        (count,) = torch.while_loop(lambda i: i < end, lambda i: (i + 1,), (torch.zeros_like(end),))
        return torch.tensor([1.0, 0, 0]) + count + positions[-1]

    inputs = torch.zeros(1, 1, dtype=torch.int64), torch.zeros(1, dtype=torch.int64)
    constants = {"get_max_context_len": 8, "get_eos_ids": torch.tensor([2])}
    forward = torch.export.export(Fn(next_scores), inputs)
    depute.to_edge(forward, constant_methods=constants).to_executorch().save(tmp_path / "a.pte")
    assert python("interrupt_generating", tmp_path / "a.pte").split() == ["stopped"]


def test_ctrl_c_stops_depute_run(counting, tmp_path):
    np.save(tmp_path / "end.npy", FOREVER)
    command = ["depute-run", counting, tmp_path / "end.npy", "--limit", f"iterations={FOREVER}"]
    # A test runner in the background passes on that SIGINT is ignored.
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT


def test_a_child_forked_during_runs_and_loads_runs_from_c(long_runs, busy):
    check(long_runs, "fork", *busy)


def test_a_child_forked_during_runs_runs_from_python(busy):
    assert python("fork", busy[0]).split() == ["0"] * 10


def test_eight_threads_from_python(busy):
    shared, start = depute.load(busy[0]), threading.Barrier(8)
    shape = shared.meta().inputs[0].shape
    cases = np.fromfile(busy[2], np.float32).reshape(8, -1)

    def work(case):
        x, want = np.split(case, [np.prod(shape)])
        start.wait()
        for module in [shared, depute.load(busy[0])] * 10:
            assert_close([module.run(x.reshape(shape))[0].ravel()], torch.from_numpy(want))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, cases))


@pytest.mark.parametrize("language", ["c", "python"])
def test_100000_runs_and_1000_loads_take_no_more_memory(long_runs, tiny, language):
    printed = check(long_runs, "growth", *tiny) if language == "c" else python("growth", tiny[0])
    before, after = np.int64(printed.split()).reshape(2, 3)
    heap, resident, mapped = after - before
    # The least leak is 32 bytes a load, and a page of a mapped file.
    assert heap < 16_000 and resident < 250 * os.sysconf("SC_PAGESIZE") and mapped < 2 << 20

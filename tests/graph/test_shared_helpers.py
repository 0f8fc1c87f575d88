"""The helpers that backends share say what PyTorch does."""

import ast
import contextlib
import importlib
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import depute
from depute.format.envelope import Envelope
from depute.graph import Quantization, named_dims, operators, pack_lifetimes, pad_sides, window_of
from depute.partitioners import Builder, RuleTable
from depute.plugins import ToolFailed, Unsupported, Worker
from tests import ROOT
from tests.helpers.common import Fn

X, W = torch.randn(2, 4, 9, 7), torch.randn(4, 2, 4, 3)


def window(function):
    (node,) = operators(torch.export.export(Fn(function), (X, W)).graph)
    return window_of(node)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_same_padding_puts_the_odd_item_after():
    def same(x, weight):
        return F.conv2d(x, weight, padding="same", dilation=(1, 2), groups=2)

    w = window(same)
    assert (w.before, w.after, w.spans) == ((1, 2), (2, 2), (4, 5))
    padded = F.pad(X, (w.before[1], w.after[1], w.before[0], w.after[0]))
    torch.testing.assert_close(F.conv2d(padded, W, None, w.stride, 0, w.dilation, 2), same(X, W))
    with pytest.raises(Unsupported, match=r"dilation is \[1, 2\]"):
        w.without("transposed", "dilation")


def test_an_adaptive_pool_is_a_plain_one_if_its_windows_are_alike():
    w = window(lambda x, _: F.adaptive_avg_pool2d(x, (2, 3)))
    torch.testing.assert_close(
        F.avg_pool2d(X, w.kernel, w.stride), F.adaptive_avg_pool2d(X, (2, 3))
    )
    with pytest.raises(Unsupported, match="from 7 to 4"):
        window(lambda x, _: F.adaptive_avg_pool2d(x, (3, 4)))


def test_ceil_mode_overhangs():
    w = window(lambda x, _: F.max_pool2d(x, (2, 3), (2, 3), ceil_mode=True))
    assert [w.overhang(0), w.overhang(1)] == [1, 2]


def test_dims_and_sides():
    assert [named_dims(dims, 3) for dims in (None, [], -1, [-1, 0])] == [[0, 1, 2]] * 2 + [
        [2],
        [0, 2],
    ]
    assert named_dims(0, 0) == []
    assert pad_sides([1, 2, 3, -4], 3) == [(0, 0), (3, -4), (1, 2)]


def test_a_constant_in_blocks_is_dequantized_as_pytorch_does():
    integers, zeros = (torch.randint(-128, 128, (3, n), dtype=torch.int8) for n in (8, 2))
    scales = torch.rand(3, 2)
    want = torch.ops.quantized_decomposed.dequantize_per_channel_group(
        integers, scales, zeros.int(), -128, 127, torch.int8, 4, torch.float32
    )
    assert torch.equal(
        Quantization(torch.int8, -128, 127, scales, zeros, (1, 4)).reals(integers), want
    )


def test_conversions_at_the_edges_have_the_lines_of_their_ops():
    def forward(self, x):
        y = self.first(x)
        return self.second(y)

    model = Fn(forward, first=torch.nn.Linear(7, 4), second=torch.nn.Linear(4, 4))
    quantized = depute.quantize(model, (X,), quantizer="portable", calibration=[(X,)])
    found = depute.export(quantized, partitioners=[], check=False).report.fallbacks
    assert all(fallback.source.startswith(__file__) for fallback in found)
    assert found[0].source.endswith("self.first(x)") and found[-1].source.endswith("self.second(y)")


def test_a_worker_lasts_until_it_crashes_or_is_interrupted():
    worker = Worker(SETTING="given")
    first, _ = worker.call(os.getpid)
    with pytest.raises(ToolFailed, match="invalid literal"):
        worker.call(int, "x")
    assert worker.call(os.getenv, "SETTING") == ("given", "")
    assert worker.call(os.getpid)[0] == first != os.getpid()
    with pytest.raises(ToolFailed, match="ended with status 3"):
        worker.call(os._exit, 3)
    second, _ = worker.call(os.getpid)
    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            worker.call(time.sleep, 600)
    finally:
        signal.signal(signal.SIGALRM, usual)
    assert not Path(f"/proc/{second}").exists()
    assert worker.call(print, "again") == (None, "again\n")


def test_backends_import_only_public_names():
    for path in ROOT.glob("backends/*/depute_*/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "depute":
                public = getattr(importlib.import_module(node.module), "__all__", ())
                for name in (alias.name for alias in node.names):
                    assert name in public or f"{node.module}.{name}" in MODULES, (path, name)


MODULES = ("depute.format.flatbuffer", "depute.graph", "depute.plugins")


def test_buffers_share_memory_only_if_their_lifetimes_do_not_overlap():
    buffers = [(20, 0, 1), (10, 1, 2), (16, 2, 3), (17, 2, 2)]
    assert pack_lifetimes(buffers, 16) == [0, 32, 0, 48]
    assert pack_lifetimes(buffers, 16, limit=40) == [0, -1, 0, 16]
    assert pack_lifetimes([], 16) == []


@pytest.mark.parametrize(
    "layout", ["body checksum", "magic version size checksum body", "body version checksum magic"]
)
def test_an_envelope_refuses_every_changed_byte_and_every_truncation(layout):
    envelope = Envelope(layout, b"TEST")
    blob = envelope.seal(b"the body")
    assert envelope.unseal(memoryview(blob)) == b"the body"
    for at in range(len(blob)):
        for damaged in (blob[:at], blob[:at] + bytes([blob[at] ^ 1]) + blob[at + 1 :]):
            with pytest.raises(depute.LoadError):
                envelope.unseal(damaged)


def test_only_known_ops_can_be_derived():
    with pytest.raises(ValueError, match="aten.tanh.default cannot be derived"):
        RuleTable(Builder).op("sigmoid", derived="tanh")(lambda g, x: x)


@pytest.mark.skipif(sys.platform != "linux", reason="it waits through a pidfd")
def test_a_busy_worker_ends_when_its_parent_is_killed():
    script = """
import os, signal, time
from depute.plugins import Worker
print((worker := Worker()).call(os.getpid)[0], flush=True)
signal.alarm(1)
worker.call(time.sleep, 60)
"""
    pid = int(subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE).stdout)
    with contextlib.suppress(ProcessLookupError):
        handle = os.pidfd_open(pid)
        has_ended, _, _ = select.select([handle], [], [], 20)
        os.close(handle)
        assert has_ended

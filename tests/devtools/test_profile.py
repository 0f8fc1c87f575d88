"""Profiles attribute time to the model's ops, modules and source lines."""

import csv
import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

import depute
from depute.devtools import read_profile
from depute.format import debug
from tests import RELEASED, ROOT
from tests.devtools.support import (
    FORMULA,
    MARKUP,
    Block,
    Chain,
    Net,
    command,
    line_of,
    net,
    numpy_backend,
    oddly_named,
)
from tests.helpers.common import Fn


@pytest.fixture
def file(tmp_path):
    net()[2].save(tmp_path / "net.pte")
    return tmp_path / "net.pte"


def names(profile):
    return [(op.op, op.module, op.backend) for op in profile.ops if not op.op.startswith("(")]


OPS = [
    ("aten.conv2d.default", "blocks.0.conv", "xnnpack"),
    ("aten.conv2d.default", "blocks.1.conv", "xnnpack"),
    ("aten.mean.dim", "", "xnnpack"),
    ("aten.cumsum.default", "", "portable"),
    ("aten.linear.default", "head", "xnnpack"),
]


def test_ops_are_traced_through_fusion(file):
    profile = depute.load(file).profile(*net()[1], runs=7)
    assert names(profile) == OPS and len(profile.run_ms) == 7
    conv = profile.ops[1]
    assert conv.source == line_of(Block.forward, "self.conv")
    fused = sorted(name.split(".")[1] for name in conv.fused)
    assert fused == ["_native_batch_norm_legit_no_training", "add", "relu"]
    assert conv.flops == 512 * (2 * 72 + 3)
    # Its input, its result, its weights and bias, and four vectors of the norm.
    assert conv.bytes == 4 * (2 * 512 + 8 * 72 + 8 + 4 * 8)
    assert 0 < conv.p50_ms <= conv.p90_ms <= conv.p99_ms
    assert conv.gflops_per_second == pytest.approx(conv.flops / conv.p50_ms / 1e6)
    assert sum(op.flops for op in profile.ops) == sum(
        part.flops for part in (*net()[2].report.partitions, *net()[2].report.fallbacks)
    )
    total = sum(op.mean_ms for op in profile.ops)
    assert total <= np.mean(profile.run_ms)
    for by in ("op", "module", "backend"):
        assert sum(profile.totals(by).values()) == pytest.approx(total)
    assert set(profile.totals("module", depth=1)) == {"blocks", "head", ""}
    assert all(ms > 0 for ms in profile.load_ms.values()) and len(profile.load_ms) == 5
    assert list(profile.to_dataframe().module) == [op.module for op in profile.ops]


def test_portable_kernels_and_decomposed_ops():
    model, inputs, _ = net()
    profile = depute.load(depute.export(model, inputs, partitioners=[]).buffer).profile(*inputs)
    assert all(op.source for op in profile.ops) and "batch_norm" in profile.ops[0].fused[0]
    model = torch.nn.Sequential(torch.nn.Softsign())
    profile = depute.load(depute.export(model, inputs, partitioners=[]).buffer).profile(*inputs)
    assert len(profile.ops) > 1 and {op.module for op in profile.ops} == {"0"}


def test_quantized_ops_keep_their_names():
    model, inputs, _ = net()
    quantized = depute.quantize(model, inputs, quantizer="xnnpack", calibration=[inputs])
    program = depute.export(quantized, check=False)
    assert set(OPS) <= set(names(depute.load(program.buffer).profile(*inputs, runs=1)))


@pytest.mark.parametrize("reports", [True, False])
def test_a_python_backend(reports):
    x = torch.ones(3)
    with numpy_backend(reports):
        profile = depute.load(depute.export(Chain(), x, partitioners=["steps"]).buffer).profile(x)
    if reports:
        assert names(profile)[11] == ("aten.tanh.default", "middle", "steps")
    else:
        assert [(op.op, op.flops) for op in profile.ops] == [("(partition of 22 ops)", 66)]


def test_loops_methods_and_alternatives():
    def loop(x):
        more, body = (lambda i, x: i < 5), (lambda i, x: (i + 1, x.sin()))
        return torch.while_loop(more, body, (torch.tensor(0), x))[1]

    x = torch.ones(3)
    programs = [depute.export({"loop": Fn(loop)}, (x,), partitioners=[])]
    with numpy_backend(False):
        programs.insert(0, depute.export({"loop": Fn(torch.cos)}, (x,), partitioners=["steps"]))
    profile = depute.load(depute.combine(programs).buffer).profile(x, method="loop", runs=2)
    events = profile.to_trace()["traceEvents"]
    assert [op.op for op in profile.ops].count("aten.sin.default") == 1
    assert sum(event["args"].get("op") == "aten.sin.default" for event in events) == 2 * 5


def test_times_are_those_of_the_trace(file, tmp_path):
    """A trace with known times: 1 us for each step in the first run, 2 in the second, and so on."""
    trace = depute.load(file).profile(*net()[1], runs=101).to_trace()
    now, run, call = 0, 1, 0
    for event in (event for event in trace["traceEvents"] if event["cat"] != "load"):
        if event["cat"] == "run":
            event["ts"], event["dur"], run = now - 1000, 1000, run + 1
        elif event["name"] == "XnnpackBackend":
            event["ts"], event["dur"], now = call, now + 3 - call, now + 3
        else:
            event["ts"], event["dur"], now = now, run, now + run
        call = now if "cumsum" in event["name"] or event["cat"] == "run" else call
    (tmp_path / "made.json").write_text(json.dumps(trace))
    profile = read_profile(tmp_path / "made.json", file)
    (linear,) = (op for op in profile.ops if op.module == "head")
    assert (linear.p50_ms, linear.p90_ms, linear.p99_ms) == pytest.approx((0.051, 0.091, 0.1))
    assert profile.totals("op")["(between ops)"] == pytest.approx(0.006)


def test_the_command_needs_no_torch(file, tmp_path):
    script = "import sys; from depute.cli.main import main; main(); print('torch' in sys.modules)"
    outputs = [word for kind in ("csv", "trace", "html") for word in (f"--{kind}", kind)]
    words = [sys.executable, "-c", script, "profile", file, *outputs]
    printed = subprocess.check_output(words, cwd=tmp_path, text=True)
    assert "blocks.1.conv" in printed and "prepare backends" in printed
    assert printed.endswith("False\n")
    assert names(read_profile(tmp_path / "trace", file)) == OPS
    assert "blocks.0.conv" in (tmp_path / "csv").read_text()


def test_a_trace_from_a_device_with_a_stripped_file(file, tmp_path, capsys):
    shipped, trace = tmp_path / "shipped.pte", tmp_path / "device.json"
    command(capsys, "strip", file, "-o", shipped)
    secret = line_of(Net.forward, "cumsum").encode()
    assert secret in file.read_bytes() and secret not in shipped.read_bytes()
    subprocess.run(["depute-run", shipped, "--runs", "3", "--trace", trace], check=True)
    found = command(capsys, "profile", shipped, "--read", trace, "--json")
    assert found["runs"] == 3 and found["ops"][0]["module"] == "blocks.0.conv"
    assert names(read_profile(trace, file)) == OPS

    kept = shipped.with_suffix(".debug").rename(tmp_path / "kept")
    assert "no debug information" in command(capsys, "profile", shipped)
    assert names(depute.load(shipped).profile(*net()[1], debug=kept)) == OPS
    oddly_named().save(other := tmp_path / "other.pte", debug=kept, weights=tmp_path / "other.ptd")
    assert "is not this file's" in command(capsys, "profile", shipped, "--debug", kept, status=1)
    assert "Give the file that ran" in command(capsys, "profile", other, "--read", trace, status=1)
    assert "neither a trace" in command(capsys, "profile", file, "--read", kept, status=1)
    assert "no debug information to strip" in command(capsys, "strip", shipped, status=1)
    assert "the file to read" in command(capsys, "profile", file, "--csv", file, status=1)


def test_an_etdump(file, tmp_path):
    """ExecuTorch's own serializer writes it, as its wheel's runtime has no event tracer."""
    from executorch.devtools.etdump import schema_flatcc as et
    from executorch.devtools.etdump.serialize import serialize_to_etdump_flatcc

    def block(name, *spans):
        events = [
            et.Event(et.ProfileEvent(name, 0, index, -1, text, None, start, end), None, None)
            for name, index, text, start, end in spans
        ]
        return et.RunData(name, -1, [], events)

    run = block(
        "Execute",
        (None, 0, "Convolution (NHWC, F32) #1", 1000, 3000),
        (None, 0, "Mean #2", 3000, 3500),
        ("DELEGATE_CALL", 0, None, 1000, 5000),
        ("native_call_cumsum.out", 1, None, 5100, 5400),
        ("OPERATOR_CALL", 1, None, 5000, 5500),
        ("DELEGATE_CALL", 2, None, 5500, 6500),
        ("Method::execute", -1, None, 900, 6900),
    )
    loading = block("Default", ("Program::load_method", -1, None, 0, 800))
    dump = serialize_to_etdump_flatcc(et.ETDumpFlatCC(0, [loading, run, run]))
    for data in (dump, len(dump).to_bytes(4, "little") + dump):
        (tmp_path / "run.etdp").write_bytes(data)
        profile = read_profile(tmp_path / "run.etdp", file)
        assert profile.run_ms == [0.006] * 2 and profile.load_ms == {"prepare methods": 0.0008}
        assert [(op.op, op.p50_ms) for op in profile.ops] == [
            ("Convolution (NHWC, F32) #1", 0.002),
            ("Mean #2", 0.0005),
            ("(between ops)", 0.0015),
            ("aten.cumsum.default", 0.0005),
            ("aten.linear.default", 0.001),
        ]


def test_names_stay_text():
    profile = depute.load(oddly_named().buffer).profile(torch.ones(1, 4), runs=1)
    rows = list(csv.DictReader(io.StringIO(profile.to_csv())))
    assert [row["module"] for row in rows] == [MARKUP, f"'{FORMULA}"]
    for shown in (profile._repr_html_(), oddly_named().report._repr_html_()):
        assert "<img" not in shown and "img src" in shown


def test_damaged_debug_information():
    node = debug.Node("op", "", "", 1, 0, "", "", "", 0, 0, 0, [0], [])
    whole = debug.encode({"forward": debug.Method([node])})
    assert debug.decode(whole)["forward"].nodes == [node]
    node.inputs = [1]
    for data in (whole[:20], b"DD02" + whole[4:], debug.encode({"f": debug.Method([node])})):
        with pytest.raises(depute.LoadError, match="debug information"):
            debug.decode(data)


def test_the_saved_file(capsys):
    saved = RELEASED / "debug_and_tests_v1.pte"
    assert "passed" in command(capsys, "run", saved, "--verify")
    assert command(capsys, "profile", saved, "--json")["ops"][0]["module"] == "0"


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual = (ROOT / "docs" / "profiling.md").read_text()
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", manual, re.S | re.M)), {})
    assert depute.load("shipped.pte").profile(torch.ones(1, 3, 32, 32)).ops[0].module == "0"
    assert read_profile("model.trace.json", "tested.pte").ops[0].module == "0"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_real_models_are_accounted_for(name):
    from benchmarks.workloads import WORKLOADS

    model, inputs = WORKLOADS[name]()
    program = depute.export(model, inputs, partitioners=["xnnpack"])
    profile = depute.load(program.buffer).profile(*inputs)
    traced = sum(op.mean_ms for op in profile.ops if op.module)
    assert traced > 0.95 * np.mean(profile.run_ms)
    assert depute.compare(model, program, inputs).first is None

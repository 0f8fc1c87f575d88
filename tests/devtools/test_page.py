"""The page, in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
import torch

import depute
from depute.devtools import page
from depute.devtools.method_info import MethodInfo
from depute.format import debug
from tests.devtools.support import FORMULA, MARKUP, Block, command, line_of, net, oddly_named

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--window-size=1300,900"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
    *["--no-sandbox"] * (os.geteuid() == 0),
]
HELPERS = """
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((element) => element.textContent);
const text = (selector) => texts(selector).join("|");
const click = (selector, words) => all(selector).find((e) => e.textContent.includes(words)).click();
const search = (words) => {
  all("#search")[0].value = words;
  all("#search")[0].dispatchEvent(new Event("input"));
};
const painted = (id) => {
  const canvas = document.getElementById(id);
  return canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean);
};
"""


@pytest.fixture
def use(tmp_path):
    """Opens a page, runs a script in it as a user's clicks, and gives what that returns."""
    assert BROWSER, "install Chromium: sh tools/system_packages.sh requirements/test.txt"

    def run(markup, script):
        watch = "<script>const errors = []; onerror = (error) => errors.push(error)</script>"
        driver = f"""<script>{HELPERS}
            let result;
            try {{ result = (() => {{ {script} }})(); }} catch (e) {{ errors.push(e.stack); }}
            document.body.textContent = `RESULT${{JSON.stringify([errors, result])}}`;
        </script>"""
        markup = markup.replace("<body>", f"<body>{watch}").replace("</body>", f"{driver}</body>")
        (path := tmp_path / "driven.html").write_text(markup, encoding="utf-8")
        words = [BROWSER, *FLAGS, f"--user-data-dir={tmp_path}/user", "--dump-dom", path.as_uri()]
        done = subprocess.run(words, capture_output=True, text=True, timeout=300, check=True)
        errors, result = json.loads(html.unescape(re.search(r"RESULT(\[.*\])", done.stdout)[1]))
        assert not errors
        return result

    return run


def test_a_profile(use):
    markup = depute.load(net()[2].buffer).profile(*net()[1]).to_html()
    assert not re.search(r"(src|href)=|url\(|@import", markup)
    script = """
        const seen = {legend: text("#legend"), parts: text("#parts"), why: text("#fallbacks td")};
        seen.painted = [painted("timeline"), painted("memory")];
        click("button", "Fold all");
        seen.folded = texts(".row .name");
        seen.colours = all("#edges circle").map((dot) => dot.getAttribute("fill"));
        seen.edges = all("#edges path")[0].getAttribute("d").split("M").length - 1;
        click(".row", "blocks");
        seen.opened = texts(".row .name");
        click("#slowest tr", "conv2d");
        seen.details = text("#details td");
        const before = text("#window");
        all("#timeline")[0].dispatchEvent(new WheelEvent("wheel", {deltaY: -300}));
        seen.zoomed = before !== text("#window");
        return seen;
    """
    seen = use(markup, script)
    assert seen["folded"] == ["blocks", "mean.dim", "cumsum", "linear"] and seen["edges"] == 3
    assert seen["opened"][:4] == ["blocks", "0", "1", "mean.dim"]
    first, second, portable, last = seen["colours"]
    assert first == second == last != portable
    assert "xnnpack" in seen["legend"] and "backends' weights" in seen["parts"]
    assert seen["why"] == f"cumsum|1\N{MULTIPLICATION SIGN}|{net()[2].report.fallbacks[0].reason}"
    assert line_of(Block.forward, "self.conv") in seen["details"] and "p90" in seen["details"]
    assert seen["painted"] == [True, True] and seen["zoomed"]


def test_names_stay_text(use, tmp_path, capsys):
    oddly_named().save(file := tmp_path / "<img>.pte")
    command(capsys, "inspect", file, "--html", tmp_path / "page.html")
    script = """
        all(".row")[0].click();
        return [texts(".row .dim"), text("#details td"), all("img").length, document.title];
    """
    rows, details, images, title = use((tmp_path / "page.html").read_text(), script)
    assert rows == [f"{MARKUP} float32[1, 4]", f"{FORMULA} float32[1, 4]"] and MARKUP in details
    assert (images, title) == (0, "<img>.pte")


def test_five_thousand_nodes_and_a_method_with_no_debug_information(use):
    nodes = [
        debug.Node(
            *(
                f"op{i}",
                f"layers.{i // 50}.part{i // 10 % 5}",
                "model.py:1",
                i,
                i,
                "x" * (i % 7 > 0),
            ),
            *(
                "why" * (i % 7 == 0),
                "float32[1]",
                1,
                4,
                4,
                [j for j in (i - 1, i - 9) if j >= 0],
                [],
            ),
        )
        for i in range(5000)
    ]
    memory = [[64 * (i % 9), 64, i, i + 9, i] for i in range(5000)]
    big = MethodInfo("big", "forward", [], {}, debug.Method(nodes, [], memory), {"blobs": 1})
    bare = MethodInfo("big", "bare", ["aten::add.out", "Npu"], {1: "Npu"}, debug.Method(), {})
    script = """
        click("button", "Unfold all");
        all("#graph")[0].scrollTop = 1e7;
        all("#graph")[0].dispatchEvent(new Event("scroll"));
        const seen = [texts(".row .name").at(-1), all("#graph *").length];
        search("op4321");
        seen.push(texts(".row .name"));
        search("");
        all("#method")[0].selectedIndex = 1;
        all("#method")[0].dispatchEvent(new Event("change"));
        return [...seen, texts(".row .name")];
    """
    last, elements, found, instructions = use(page.render([big, bare]), script)
    assert last == "op4999" and elements < 1000
    assert found == ["layers", "86", "part2", "op4321"] and instructions == ["add.out", "Npu"]


def test_the_memory_plan_is_the_files():
    model, inputs, _ = net()
    program = depute.export(model, inputs, partitioners=[], check=False)
    blocks = depute.load(program.buffer).profile(torch.ones(1, 8, 8, 8))._info.graph.memory
    assert max(offset + size for offset, size, *_ in blocks) == program.report.arena_bytes
    for i, (offset, size, first, last, _) in enumerate(blocks):
        for other, length, start, end, _ in blocks[:i]:
            assert last < start or end < first or offset + size <= other or other + length <= offset


def test_tuned_kernels_are_not_fallbacks(use):
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4)), torch.randn(2, 4)
    module = depute.load(depute.export(model, (x,), partitioners=["xnnpack"]).buffer)
    script = """
        click(".row", "layer_norm");
        return [text("#legend"), text("#fallbacks td"), text("#details td")];
    """
    legend, fallbacks, details = use(module.profile(x).to_html(), script)
    assert "tuned kernels" in legend and "portable" not in legend and fallbacks == "None."
    assert "Runs on|tuned kernels" in details and "Fell back" not in details

"""The page, in headless Chromium."""

import dataclasses
import functools
import re

import pytest
import torch

import depute
from depute.devtools import method_info, page
from depute.format import debug
from depute.partitioners import Restrict
from depute.report import readable_size
from tests.devtools.browser import browser, is_in_view, show, text, texts  # noqa: F401
from tests.devtools.support import FORMULA, MARKUP, Block, command, line_of, net, oddly_named
from tests.helpers.common import Fn
from tests.llm import tiny

# ruff: noqa: F811


@functools.cache
def profile_page():
    return depute.load(net()[2].buffer).profile(*net()[1]).to_html()


@pytest.fixture(scope="module")
def language(tmp_path_factory):
    """A file with state, a shared table, several methods and two backends."""
    model = tiny.model(num_hidden_layers=7, vocab_size=2000, tie_word_embeddings=True)
    backends = [Restrict("xnnpack", skip_ops=["silu"]), Restrict("vulkan", only_ops=["silu"])]
    settings = {"quantize": "int8-weights", "partitioners": backends, "chunk": 8}
    program = depute.llm.export(model, tokenizer=tiny.tokenizer(), **settings)
    program.save(path := tmp_path_factory.mktemp("page") / "chat.pte")
    return path, program


@pytest.fixture
def language_page(language, tmp_path, capsys):
    command(capsys, "inspect", language[0], "--html", tmp_path / "page.html")
    return (tmp_path / "page.html").read_text()


def is_painted(tab, canvas):
    pixels = "c.getContext('2d').getImageData(0, 0, c.width, c.height).data"
    return tab.locator(canvas).evaluate(f"c => {pixels}.some(Boolean)")


def test_a_profile(show):
    assert not re.search(r"(src|href)=|url\(|@import", profile_page())
    tab = show(profile_page())
    assert "xnnpack" in text(tab, "#legend") and "backends' weights" in text(tab, "#parts")
    assert re.search("the median took .* and the mean", text(tab, "#summary"))
    reason = net()[2].report.fallbacks[0].reason
    assert text(tab, "#fallbacks td") == f"cumsum|1\N{MULTIPLICATION SIGN}|{reason}"
    assert is_painted(tab, "#timeline") and is_painted(tab, "#memory")
    tab.click("#fold")
    assert texts(tab, ".row .name") == ["blocks", "mean.dim", "cumsum", "linear"]
    first, second, portable, last = (x.get_attribute("fill") for x in tab.locator("circle").all())
    assert first == second == last != portable
    assert "".join(x.get_attribute("d") for x in tab.locator("#edges path").all()).count("M") == 3
    tab.click(".row:has-text('blocks')")
    assert texts(tab, ".row .name")[:4] == ["blocks", "0", "1", "mean.dim"]
    tab.click("#slowest tr:has-text('conv2d')")
    details = text(tab, "#details td")
    assert line_of(Block.forward, "self.conv") in details and re.search("mean .*median", details)


def test_the_totals_are_inspects_and_the_files(show, language, language_page, capsys):
    (path, program), tab = language, show(language_page)

    def part_bytes(panel):
        return [
            int(x.get_attribute("title").split()[0]) for x in tab.locator(f"{panel} .part").all()
        ]

    printed, plain = command(capsys, "inspect", path), command(capsys, "inspect", path, "--json")
    assert "xnnpack" in text(tab, "#legend") and "vulkan" in text(tab, "#legend")
    assert part_bytes("#parts") == [size for size in plain["parts"].values() if size]
    assert sum(part_bytes("#parts")) == path.stat().st_size and plain["parts"]["graph and the rest"]
    assert f"{text(tab, '#size')} ({', '.join(texts(tab, '#parts .part'))})" in printed
    planned = program.report.arena_bytes
    assert f"Planned memory, besides backends' own: {readable_size(planned)}" in printed
    for method in ("forward", "recent_logits", "get_eos_ids"):
        tab.select_option("#method", method)
        assert text(tab, "#planned").startswith(readable_size(planned))
        assert sum(part_bytes("#memory-parts")) == planned == plain["memory"][0]["planned_bytes"]
        assert part_bytes("#memory-parts")[0] >= 7 * 2 * 2 * 128 * 16 * 4


def test_each_layer_has_one_row(show, language_page):
    tab = show(language_page)
    tab.click("#fold")
    tab.click(".row.module:has-text('model')")
    tab.click(".row.module:has(.name:text-is('model')) >> nth=1")
    tab.click(".row.module:has-text('layers')")
    assert [name for name in texts(tab, ".row .name") if name.isdigit()] == list("0123456")


def test_a_constant_method_shows_its_value(show, language_page):
    tab = show(language_page)
    for method, value in [("get_max_context_len", "128"), ("get_eos_ids", "[1]")]:
        tab.select_option("#method", method)
        assert text(tab, "#details td") == f"Returns|{value}" and not texts(tab, ".row")
        assert not re.search("(no|the) debug information", tab.inner_text("body"))
    tab.select_option("#method", "get_chat_template")
    assert "add_generation_prompt" in text(tab, "#details td")


def test_verification_and_the_loss_by_layer(show, language, language_page):
    tab, report = show(language_page), language[1].report
    assert set(texts(tab, "#checks td:first-child")) == {"Capture", "Lowering", "Loss"}
    assert f"{report.loss[0].snr_db:.0f} dB" in text(tab, "#checks td")
    assert texts(tab, "#layers .figure") == [f"{x.snr_db:.0f} dB" for x in report.layers]
    assert (
        report.layers[0].snr_db > report.layers[-1].snr_db + 6 and len(report.layers) == 7 * 7 + 1
    )
    tab.click("#layers tr:has-text('layers.3.mlp.up_proj')")
    assert "linear" in text(tab, "#chosen") and "layers.3.mlp.up_proj" in text(tab, "#details td")


def test_the_loss_by_layer_of_any_quantized_model(show):
    model, inputs, _ = net()
    quantized = depute.quantize(model, inputs, quantizer="xnnpack", calibration=[inputs])
    tab = show(depute.load(depute.export(quantized).buffer).profile(*inputs).to_html())
    assert {"blocks.0.conv", "head"} <= set(texts(tab, "#layers button"))


def test_the_keyboard_alone(show):
    tab = show(profile_page())

    def tab_to(selector):
        for _ in range(40):
            tab.keyboard.press("Tab")
            if tab.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"{selector} never takes the focus")

    def press(*keys):
        for key in keys:
            tab.keyboard.press(key)
        return text(tab, "#chosen")

    tab_to("#timeline")
    whole = text(tab, "#window")
    press("+", "+", "ArrowRight")
    assert text(tab, "#window") != whole and " ms from " in text(tab, "#event")
    press("0")
    assert text(tab, "#window") == whole
    tab_to("#graph")
    assert press("Home") == "blocks" and "0" in texts(tab, ".row .name")
    press("Enter")
    assert "0" not in texts(tab, ".row .name")
    assert press("ArrowRight", "ArrowRight") == "blocks.0"
    assert press("ArrowDown") == "aten.conv2d.default" and press("ArrowLeft") == "blocks.0"
    assert press("End") == "aten.linear.default"
    tab_to("#fallbacks button")
    assert press("Enter") == "aten.cumsum.default"


def test_a_search_has_its_own_folds_and_then_gives_the_view_back(show, language_page):
    tab = show(language_page)
    tab.click("#unfold")
    tab.locator("#graph").evaluate("view => view.scrollTop = 3000")
    tab.wait_for_timeout(100)
    before = texts(tab, ".row")
    tab.fill("#search", "q_proj")
    found = texts(tab, ".row .name")
    tab.click(".row.module:has(.name:text-is('0'))")
    assert len(texts(tab, ".row .name")) < len(found) or texts(tab, ".row .name") != found
    assert tab.locator(".row.chosen").get_attribute("aria-expanded") == "false"
    tab.fill("#search", "")
    assert texts(tab, ".row") == before
    tab.fill("#search", "vulkan")
    count = tab.evaluate("graph.tree.nodes.filter(n => /vulkan/.test(n.backend + n.reason)).length")
    assert text(tab, "#count").startswith(f"{count} of")
    tab.fill("#search", "updates a buffer in place")
    assert {name for name in texts(tab, ".row:not(.module) .name")} == {"index_copy"}


def test_the_timeline(show):
    tab = show(profile_page())
    whole, box = text(tab, "#window"), tab.locator("#timeline").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + 10
    picture = functools.partial(tab.locator("#timeline").evaluate, "c => c.toDataURL()")
    tab.click("#zoom-in")
    zoomed, before = text(tab, "#window"), picture()
    longest = """timeline.boxes.boxes.filter(b => !b.top)
        .map(b => [Math.min(b.right, 1) - Math.max(b.left, 0), Math.max(b.left, 0), b.tip])
        .sort((a, b) => b[0] - a[0])[0]"""
    width, left, tip = tab.evaluate(longest)
    tab.mouse.click(box["x"] + (left + width / 2) * box["width"], y)
    assert text(tab, "#event").startswith(tip.split("\n")[0]) and picture() != before
    zoomed = text(tab, "#window")
    for step in (-200, 400):
        tab.mouse.move(x, y), tab.mouse.down(), tab.mouse.move(x + step, y), tab.mouse.up()
        zoomed += text(tab, "#window")
    assert len(set(re.findall(r"[\d.]+ ms to", zoomed))) > 1
    tab.click("#zoom-reset")
    tab.mouse.move(x, y), tab.mouse.wheel(0, 60)
    tab.wait_for_function("() => scrollY > 0")
    assert text(tab, "#window") == whole


@pytest.mark.parametrize("width", [1300, 720, 375])
def test_going_through_a_fallbacks_ops(show, language_page, width):
    tab = show(language_page, width)
    row = tab.locator("#fallbacks tr:has-text('index_copy')")
    row.scroll_into_view_if_needed()
    place, seen = row.bounding_box(), set()
    row.click()
    for step in range(15):
        assert text(tab, "#step") == f"{step + 1} of 15" and is_in_view(tab, "#details-card")
        assert is_in_view(tab, ".row.chosen") and text(tab, ".row.chosen .name") == "index_copy"
        assert tab.locator(".row.chosen .name").evaluate("x => x.scrollWidth <= x.clientWidth")
        seen.add(tab.evaluate("graph.chosen.handle"))
        assert width < 900 or row.bounding_box() == place
        row.click() if width > 900 else tab.click("#next")
    assert len(seen) == 15 and tab.evaluate("document.documentElement.scrollWidth") <= width


def test_after_going_back_the_controls_agree_with_the_view(show, language_page):
    tab = show(language_page)
    tab.select_option("#method", "recent_logits")
    tab.fill("#search", "nothing")
    tab.goto("about:blank")
    tab.go_back()
    assert (tab.input_value("#method"), tab.input_value("#search")) == ("recent_logits", "nothing")
    assert text(tab, "#count").startswith("0 of") and "[4, 2000]" in text(tab, "#signature td")


def test_only_the_sizes_that_vary_have_a_range(tmp_path, capsys):
    shapes = [({1: torch.export.Dim("n", max=512)},)]
    program = depute.export(Fn(torch.sin), (torch.ones(1, 9, 384),), dynamic_shapes=shapes)
    program.save(path := tmp_path / "model.pte")
    (output,) = command(capsys, "inspect", path, "--json")["methods"][0]["outputs"]
    assert output["type"] == str(depute.load(path).meta().outputs[0]) == "float32[1, 0..512, 384]"


def test_names_stay_text(show, tmp_path, capsys):
    oddly_named().save(file := tmp_path / "<img>.pte")
    command(capsys, "inspect", file, "--html", tmp_path / "page.html")
    tab = show((tmp_path / "page.html").read_text())
    tab.click(".row")
    assert texts(tab, ".row .dim") == [f"{MARKUP} float32[1, 4]", f"{FORMULA} float32[1, 4]"]
    assert MARKUP in text(tab, "#details td")
    assert (tab.locator("img").count(), tab.title()) == (0, "<img>.pte")


def test_in_a_notebooks_frame(show):
    frame = show(page.framed(profile_page())).frame_locator("iframe")
    frame.locator("#search").fill("cumsum")
    assert texts(frame, ".row .name") == ["cumsum"]


def test_five_thousand_nodes_and_a_method_with_no_debug_information(show):
    def node(i):
        place = f"op{i}", f"layers.{i // 50}.part{i // 10 % 5}", "model.py:1", i, i
        runs_on = ("", "why") if i % 7 == 0 else ("x", "")
        return debug.Node(*place, *runs_on, "float32[1]", 1, 4, 4, [max(i - 9, 0)], [])

    memory = [[64 * (i % 9), 64, i, i + 9, i] for i in range(5000)]
    (real,) = method_info.read_methods(memoryview(net()[2].buffer), "").values()
    big = dataclasses.replace(real, graph=debug.Method(list(map(node, range(5000))), [], memory))
    names = {"name": "bare", "instruction_names": ["aten::add.out", "Npu"]}
    bare = dataclasses.replace(
        real, **names, delegate_ids={1: "Npu"}, graph=debug.Method(), is_described=False
    )
    tab = show(page.render([big, bare]))
    tab.click("#unfold")
    tab.press("#graph", "End")
    assert texts(tab, ".row .name")[-1] == "op4999" and tab.locator("#graph *").count() < 1000
    tab.fill("#search", "op4321")
    assert texts(tab, ".row .name") == ["layers", "86", "part2", "op4321"]
    tab.select_option("#method", "bare")
    assert texts(tab, ".row .name") == ["add.out", "Npu"]


def test_the_memory_plan_is_the_files():
    model, inputs, _ = net()
    program = depute.export(model, inputs, partitioners=[], check=False)
    blocks = depute.load(program.buffer).profile(torch.ones(1, 8, 8, 8))._info.graph.memory
    assert max(offset + size for offset, size, *_ in blocks) == program.report.arena_bytes
    for i, (offset, size, first, last, _) in enumerate(blocks):
        for other, length, start, end, _ in blocks[:i]:
            assert last < start or end < first or offset + size <= other or other + length <= offset


def test_tuned_kernels_are_not_fallbacks(show):
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4)), torch.randn(2, 4)
    module = depute.load(depute.export(model, (x,), partitioners=["xnnpack"]).buffer)
    tab = show(module.profile(x).to_html())
    tab.click(".row:has-text('layer_norm')")
    legend, details = text(tab, "#legend"), text(tab, "#details td")
    assert "tuned kernels" in legend and "portable" not in legend
    assert "Runs on|tuned kernels" in details and "Fell back" not in details
    assert text(tab, "#fallbacks td") == "None."

"""The AAR's classes, the example and the manual's Kotlin, on a JDK with mocks of Android."""

import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import transformers as hf

import depute
from tests import RELEASED
from tests.helpers.manual import blocks
from tests.sdk.android.support import (
    HERE,
    assert_is_a_good_report,
    export_a_tripler,
    export_alternatives,
    joined,
    run,
)
from tests.tasks.support import saved
from tests.tasks.test_images import CAT, LABELS, PROCESSORS, vit

pytestmark = pytest.mark.slow
JUNIT = [Path("/usr/share/java", name) for name in ("junit4.jar", "hamcrest.jar")]


def store(apk, name, data, remainder):
    """Adds an uncompressed asset whose offset leaves this remainder when divided by 16."""
    entry = zipfile.ZipInfo(f"assets/{name}")
    # A local header has 30 bytes, the name, and an extra field that serves as padding.
    start = apk.fp.tell() + 30 + len(entry.filename) + 4
    padding = (remainder - start) % 16
    entry.extra = b"\xff\xff" + padding.to_bytes(2, "little") + bytes(padding)
    apk.writestr(entry, bytes(data))


def export_a_segmenter(folder):
    stages = {"hidden_sizes": [8], "num_attention_heads": [1], "depths": [1], "sr_ratios": [1]}
    config = hf.SegformerConfig(
        num_encoder_blocks=1, decoder_hidden_size=8, initializer_range=0.5, **stages, **LABELS
    )
    processor = hf.SegformerImageProcessorPil(size={"height": 48, "width": 64})
    return depute.tasks.export(
        saved(folder, hf.SegformerForSemanticSegmentation, config, processor)
    )


@pytest.fixture(scope="module")
def tiny_app(tmp_path_factory):
    """A folder with an APK of tiny models, and with what Python gets from them."""
    folder = tmp_path_factory.mktemp("tiny")
    classifier = depute.tasks.export(vit(folder / "vit", PROCESSORS["stretched"]())).buffer
    scores = [f"{x['label']} {x['score']}\n" for x in depute.pipeline(classifier)(CAT)]
    (folder / "scores.txt").write_text("".join(scores))
    segmenter = export_a_segmenter(folder / "segformer").buffer
    shares = {
        x["label"]: np.mean(np.asarray(x["mask"]) > 0) for x in depute.pipeline(segmenter)(CAT)
    }
    assert len(shares) > 1
    (folder / "segments.txt").write_text("".join(f"{x:.1%} {k}\n" for k, x in shares.items()))

    tripler = export_a_tripler()
    tripler.save(folder / "apart.pte", weights=folder / "apart.ptd")
    CAT.save(folder / "cat.png")
    with zipfile.ZipFile(folder / "app.apk", "w", zipfile.ZIP_DEFLATED) as apk:
        store(apk, "aligned.pte", tripler.buffer, 0)
        store(apk, "misaligned.pte", tripler.buffer, 4)
        store(apk, "vision.pte", classifier, 0)
        apk.writestr("assets/more/compressed.pte", bytes(tripler.buffer))
        apk.writestr("assets/alternatives.pte", bytes(export_alternatives().buffer))
        apk.writestr("assets/segmenter.pte", bytes(segmenter))
        apk.write(RELEASED / "llm_v2.pte", "assets/chat.pte")
        apk.write(RELEASED / "task_v1.pte", "assets/text.pte")
        for name in ("apart.pte", "apart.ptd", "cat.png"):
            apk.write(folder / name, f"assets/{name}")
    return folder


@pytest.mark.parametrize("name", ["LibraryTest", "ExampleTest"])
def test_with_junit(name, host, aar, example, tiny_app):
    jars = [aar / "classes.jar", example / "classes.jar", *JUNIT]
    host.compile(tiny_app, jars, name)
    printed = host.run(tiny_app, jars, tiny_app / "app.apk", "org.junit.runner.JUnitCore", name)
    count = (HERE / f"java/{name}.java").read_text().count("@Test")
    assert f"OK ({count} tests)" in printed


@pytest.fixture(scope="module")
def real_apk(real_assets, tmp_path_factory):
    path = tmp_path_factory.mktemp("apk") / "app.apk"
    with zipfile.ZipFile(path, "w") as apk:
        store(apk, "vision.pte", (real_assets / "vision.pte").read_bytes(), 0)
        store(apk, "chat.pte", (real_assets / "chat.pte").read_bytes(), 4)
        apk.write(real_assets / "cat.png", "assets/cat.png")
    return path


def test_the_example_after_shrinking(host, aar, example, real_apk, tmp_path):
    """ProGuard also fails if the example calls a method that is not in android.jar."""
    (tmp_path / "test.pro").write_text(f"""
        -injars {joined(aar / "classes.jar", example / "classes.jar")}
        -libraryjars {host.android_jar}
        -outjars small.jar
        -printmapping mapping.txt
        -include {aar}/proguard.txt
        -include {example}/aapt.pro
        # Gradle's default rules have this one, and its D8 replaces lambdas.
        -keepclassmembers enum * {{ public static **[] values(); }}
        -dontwarn java.lang.invoke.**
        # The test calls these.
        -keep class depute.example.Report {{ public static ** of(...); }}
        -keep class depute.Module {{ public static void loadPlugin(...); }}
    """)
    run("proguard", "@test.pro", cwd=tmp_path)
    assert re.search(r"^depute.Pipeline -> \S+\.\w:", (tmp_path / "mapping.txt").read_text(), re.M)
    jars = [tmp_path / "small.jar"]
    host.compile(tmp_path, jars, "PrintReport")
    print(report := host.run(tmp_path, jars, real_apk, "PrintReport"))
    assert_is_a_good_report(report)


def test_the_manual(host, aar, real_assets, real_apk, tmp_path):
    page = "docs/android.md"
    assert blocks(page, "sh")[0] in blocks("examples/android/README.md", "sh")[0]
    gradle, first = blocks(page, "kotlin")[:2]
    assert len([line for line in (gradle + first).splitlines() if line]) < 15

    programs = [code for code in blocks(page, "kotlin") if code.startswith("import")]
    for index, code in enumerate(programs):
        (tmp_path / f"Block{index}.kt").write_text(code)
    kotlin = Path(shutil.which("kotlinc")).resolve().parents[1]
    jars = [aar / "classes.jar", *kotlin.glob("lib/kotlin-stdlib*.jar")]
    flags = ["-Werror", "-cp", joined(*jars, host.android_jar), "-d", "manual.jar"]
    run("kotlinc", *flags, *tmp_path.glob("*.kt"), cwd=tmp_path)
    jars.append(tmp_path / "manual.jar")
    host.compile(tmp_path, jars, "RunManual")
    host.run(tmp_path, jars, real_apk, "RunManual")
    label, logit, reply = (tmp_path / "results.txt").read_text().split("\n", 2)

    assert label == depute.pipeline(real_assets / "vision.pte")(CAT)[0]["label"] and "cat" in label
    (logits,) = depute.load(real_assets / "vision.pte").run(np.zeros((1, 3, 224, 224), np.float32))
    assert float(logit) == pytest.approx(logits[0, 0], abs=1e-4)
    assert "| Paris|" in reply

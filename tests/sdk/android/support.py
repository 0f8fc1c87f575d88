"""Builds Android code with Debian's tools, and runs it on this machine's JDK."""

import os
import re
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import torch

import depute
from depute import plugins
from tests import ROOT
from tests.helpers.common import Fn

HERE = Path(__file__).parent
EXAMPLE = ROOT / "examples/android"
ANDROID = "{http://schemas.android.com/apk/res/android}"


def run(*words, **settings):
    """Returns what the command prints, and shows all of its output if it fails."""
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def joined(*paths):
    return os.pathsep.join(map(str, paths))


def make_aar(folder, *words, **environment):
    """Returns the finished process. There is no NDK unless the environment names one."""
    inherited = {k: v for k, v in os.environ.items() if k not in ("ANDROID_NDK_HOME", "ARGS")}
    command = [sys.executable, ROOT / "tools/aar.py", *words, "--dist", folder]
    return subprocess.run(command, env=inherited | environment, capture_output=True, text=True)


def aar_in(folder):
    version = depute.__version__
    return folder / f"maven/depute/depute-android/{version}/depute-android-{version}.aar"


def unzipped(archive, folder):
    with zipfile.ZipFile(archive) as opened:
        opened.extractall(folder)
    return folder


def export_a_tripler(*partitioners):
    model = Fn(lambda self, x: x * self.weight, weight=torch.full((2,), 3.0))
    return depute.export(model, (torch.ones(2),), partitioners=list(partitioners))


def export_alternatives():
    return depute.combine([export_a_tripler("mediatek"), export_a_tripler("xnnpack")])


@dataclass(frozen=True)
class Host:
    """A JDK that has the mocks in front of android.jar, and the binding's native library."""

    folder: Path
    android_jar: Path

    def compile(self, out, jars, *programs):
        sources = [HERE / f"java/{name}.java" for name in ("App", *programs)]
        run("javac", "-cp", self._class_path(jars), "-d", out, *sources)

    def run(self, out, jars, apk, *words):
        libraries = (plugins.find(name).library_path() for name in ("xnnpack", "mediatek"))
        options = [f"-Dapk={apk}", f"-Dplugins={joined(*libraries)}", "-Djava.awt.headless=true"]
        options += ["-Xcheck:jni", f"-Djava.library.path={self.folder}"]
        options += ["--add-opens", "java.base/java.io=ALL-UNNAMED"]
        printed = run("java", *options, "-cp", self._class_path([out, *jars]), *words, cwd=out)
        assert "in native method" not in printed and "WARNING: JNI" not in printed
        return printed

    def _class_path(self, jars):
        return joined(self.folder / "mock", *jars, self.android_jar)


def assert_is_a_good_report(report):
    """Checks what the example's Report prints for the README's assets."""
    assert re.search(r"^\d\d\.\d% .*cat", report, re.M), report
    assert re.search(r"France\?\n.*Paris(?s:.*)Italy\?\n.*Rome", report), report
    assert "failed" not in report
    figures = r"alternative 0, load \S+ ms, latency \S+ ms, memory (\S+) MiB"
    for line in (rf"^vision.pte: {figures}$", rf"^chat.pte: {figures}, \S+ tokens/s$"):
        found = re.search(line, report, re.M)
        # Each model's weights alone take over 50 MiB.
        assert found and float(found[1]) > 50, report

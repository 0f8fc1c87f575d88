"""The AAR and the example, built with the NDK and Gradle, on the device that the user names."""

import os
import shutil

import pytest

from tests import ROOT
from tests.sdk.android.support import EXAMPLE, assert_is_a_good_report, export_alternatives, run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not os.environ.get("ANDROID_SERIAL"), reason="ANDROID_SERIAL names no phone or emulator"
    ),
]


def test_the_example(real_assets, tmp_path):
    assert os.environ.get("ANDROID_NDK_HOME"), "set ANDROID_NDK_HOME to the NDK r27 or later"
    run("make", "aar", "WITH=xnnpack qualcomm mediatek", "ARGS=-DDEPUTE_WERROR=ON", cwd=ROOT)
    # The copy keeps the assets out of the checkout, and finds the AAR by the same relative path.
    (tmp_path / "dist").symlink_to(ROOT / "dist")
    ignored = shutil.ignore_patterns("assets", "build", ".gradle")
    app = shutil.copytree(EXAMPLE, tmp_path / "examples/android", ignore=ignored)
    assets = shutil.copytree(real_assets, app / "src/main/assets")
    export_alternatives().save(assets / "with_npu.pte")
    run("gradle", "--no-daemon", "installRelease", cwd=app)

    since = run("adb", "shell", "date +%s").strip()
    print(report := run("adb", "shell", "am instrument -w depute.example/.Report"))
    assert_is_a_good_report(report)
    if not run("adb", "shell", "getprop ro.soc.model").startswith("MT6991"):
        assert "with_npu.pte: alternative 1," in report
        log = run("adb", "logcat", "-d", "-T", f"{since}.000", "-s", "depute")
        assert "skipped alternative 0" in log

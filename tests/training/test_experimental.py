import dataclasses
import inspect
import subprocess
import sys
import warnings
from typing import NamedTuple

import pytest

import depute
from depute._experimental import experimental


def test_a_function_warns_once_at_its_caller():
    @experimental
    def trial(x, *, y=2):
        """Add.

        Twice.
        """
        return x + y

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results, line = (trial(1), trial(1, y=3)), sys._getframe().f_lineno
    (warning,) = caught
    assert (results, warning.filename, warning.lineno) == ((3, 4), __file__, line)
    assert warning.category is depute.ExperimentalWarning
    note = "is experimental, and may change in any release"
    assert str(warning.message).endswith(f"trial {note}")
    assert trial.__doc__ == f"Add.\n\nTwice.\n\nThis {note}."
    assert (trial.__stability__, str(inspect.signature(trial))) == ("experimental", "(x, *, y=2)")


def test_a_class_stays_itself():
    @dataclasses.dataclass(frozen=True)
    class Data:
        x: int

    class Row(NamedTuple):
        x: int

    for kind in (Data, Row):
        assert experimental(kind) is kind and kind.__stability__ == "experimental"
        with pytest.warns(depute.ExperimentalWarning, match=kind.__name__) as caught:
            assert (kind(1).x, kind(x=2).x) == (1, 2)
        assert [warning.filename for warning in caught] == [__file__]


def test_training_is_experimental():
    assert depute.training.export.__stability__ == "experimental"
    assert depute.training.Trainer.__stability__ == "experimental"


def test_the_headers_marks():
    source = """#include <depute/train.h>
    void use(void) { depute_trainer_free(0); }"""
    command = ["cc", "-fsyntax-only", f"-I{depute.include_dir()}", "-xc", "-"]
    usual, strict = (
        subprocess.run(command + flags, input=source, text=True, capture_output=True, check=True)
        for flags in ([], ["-DDEPUTE_WARN_EXPERIMENTAL"])
    )
    assert "experimental:" not in usual.stderr and "experimental:" in strict.stderr

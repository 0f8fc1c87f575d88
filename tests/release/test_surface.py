"""The Python API, the commands' flags and the C ABI stay as docs/compatibility.md promises."""

import platform

import pytest

from tests.release import surface


@pytest.mark.parametrize("part", surface.PARTS)
def test_nothing_public_changes_unnoticed(part):
    if not surface.can_list(part) and platform.machine() != "x86_64":
        pytest.skip("coremltools has no wheel for this machine")
    before, now = surface.pinned(part).read_text().splitlines(), surface.listing(part)
    broken = "\n".join(surface.broken(before, now))
    assert not broken, f"Users rely on these, which are gone or changed:\n{broken}"
    added = "\n".join(line for line in now if line not in before)
    assert not added, f"If these are meant to be public, run `{surface.UPDATE}`:\n{added}"


@pytest.mark.parametrize(
    ("after", "breaks"),
    [
        ("f(a, b=1, d=0, *, c=2)", False),
        ("f(a, b=1, *, e=0, c=2)", False),
        ("f(a, b=1, c=2)", False),
        ("f(a, d=0, b=1, *, c=2)", True),
        ("f(a, b=1, *, c=2, e)", True),
        ("f(a, b=1, *, c=3)", True),
        ("f(a, *, b=1, c=2)", True),
        ("f(a, /, b=1, *, c=2)", True),
        ("f(x, b=1, *, c=2)", True),
        ("f(a, b=1)", True),
        ("f", True),
    ],
)
def test_which_changes_of_a_signature_break_callers(after, breaks):
    assert bool(surface.broken(["f(a, b=1, *, c=2)"], [after])) == breaks

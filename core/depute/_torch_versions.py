"""The releases of PyTorch that export is tested with. The package does not require them."""

import re
import sys

OLDEST, NEWEST = (2, 13), (2, 16)


def note() -> str:
    """Say that the imported PyTorch is outside the tested range, or return ""."""
    version = str(getattr(sys.modules.get("torch"), "__version__", ""))
    release = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    if not release or OLDEST <= release <= NEWEST:
        return ""
    oldest, newest = (".".join(map(str, numbers)) for numbers in (OLDEST, NEWEST))
    return (
        f"depute is tested with PyTorch {oldest} to {newest}, and this is {version}. "
        "If export fails, install a tested release."
    )

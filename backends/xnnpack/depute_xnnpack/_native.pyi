from collections.abc import Mapping, Sequence
from typing import Any

def why_refused(
    blob: bytes,
    named_data: Mapping[str, Any],
    arguments: Sequence[tuple[int, Sequence[int]] | None],
    outputs: int,
) -> str | None: ...

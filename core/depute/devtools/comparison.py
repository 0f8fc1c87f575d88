"""How a program's intermediate values compare with PyTorch's."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from depute.report import html_table, printable, table


@dataclass(frozen=True)
class Layer:
    """The result of one op."""

    op: str
    module: str
    source: str
    backend: str
    # The largest error over PyTorch's largest value.
    error: float
    snr_db: float
    # What is wrong with it, or "".
    problem: str


@dataclass
class Comparison:
    """What `depute.compare` returns. It prints as a table."""

    # Each value that could be seen, in the order in which they were made.
    layers: list[Layer]
    # The first op that diverges or makes a NaN, or None.
    first: Layer | None
    # The signal to noise of each output, against the model's.
    output_snr_db: list[float]

    def to_dict(self) -> dict[str, Any]:
        """The same, ready for JSON."""
        return dataclasses.asdict(self)

    def _rows(self) -> list[list[str]]:
        rows = [
            [
                f"{x.error:.1e}",
                f"{x.snr_db:.1f}",
                "wrong" * bool(x.problem),
                x.op,
                x.backend,
                x.module,
            ]
            for x in self.layers
        ]
        return [["error", "SNR dB", "", "op", "backend", "module"], *rows]

    def _verdict(self) -> list[str]:
        ratios = ", ".join(f"{ratio:.1f} dB" for ratio in self.output_snr_db)
        lines = [f"Outputs against the model's: {ratios}"] * bool(ratios)
        if not (x := self.first):
            return [*lines, f"All {len(self.layers)} values agree with PyTorch."]
        lines.append(f"The first to go wrong is {x.op}, on {x.backend}: {x.problem}.")
        return lines + [f"  in {x.module}"] * bool(x.module) + [f"  at {x.source}"] * bool(x.source)

    def __str__(self) -> str:
        return "\n".join([table(self._rows()), "", *map(printable, self._verdict())])

    def _repr_html_(self) -> str:
        return html_table([[line] for line in ("", *self._verdict())]) + html_table(self._rows())

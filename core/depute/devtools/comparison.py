"""The result of `depute.compare`: a program's intermediate values against PyTorch's."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from depute.report import html_table, printable, table


@dataclass(frozen=True)
class Layer:
    """One op's result against PyTorch's. `module` and `source` locate the op in the model."""

    op: str
    module: str
    source: str
    backend: str
    # The largest absolute error, divided by the largest magnitude nearby in PyTorch's result.
    error: float
    snr_db: float
    # A description of the mismatch, or "" if the result is within tolerance.
    problem: str


@dataclass
class Comparison:
    """What `depute.compare` returns. `print` shows it as a table."""

    # Every intermediate value that could be observed, in execution order.
    layers: list[Layer]
    # The first op that diverges or produces NaN, or None.
    first: Layer | None
    # The SNR of each output against the model's, in dB.
    output_snr_db: list[float]
    # If true, the layers were compared with PyTorch's run of the quantized graph, not of the model.
    is_quantized: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as a dict for JSON."""
        return dataclasses.asdict(self)

    def _rows(self) -> list[list[str]]:
        rows = [["error", "SNR dB", "", "op", "backend", "module"]]
        for x in self.layers:
            flag = "wrong" if x.problem else ""
            rows.append([f"{x.error:.1e}", f"{x.snr_db:.1f}", flag, x.op, x.backend, x.module])
        return rows

    def _verdict(self) -> list[str]:
        ratios = ", ".join(f"{ratio:.1f} dB" for ratio in self.output_snr_db)
        lines = [f"Outputs against the model's: {ratios}"] * bool(ratios)
        if not (x := self.first):
            graph = "'s run of the quantized graph" * self.is_quantized
            return [*lines, f"All {len(self.layers)} values agree with PyTorch{graph}."]
        lines.append(f"The first to go wrong is {x.op}, on {x.backend}: {x.problem}.")
        return lines + [f"  in {x.module}"] * bool(x.module) + [f"  at {x.source}"] * bool(x.source)

    def __str__(self) -> str:
        return "\n".join([table(self._rows()), "", *map(printable, self._verdict())])

    def _repr_html_(self) -> str:
        return html_table([[line] for line in ("", *self._verdict())]) + html_table(self._rows())

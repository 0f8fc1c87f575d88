"""The results of a run, as Markdown tables and a plot."""

import statistics
from pathlib import Path
from typing import Any

from benchmarks import int8

# The results of one workload: for each engine, its measurements by name.
Results = dict[str, dict[str, Any]]

MEASURES = {
    "latency_ms": "Median latency, ms",
    "load_ms": "Load, ms",
    "first_run_ms": "First run, ms",
    "peak_mib": "Peak memory above that after imports, MiB",
    "export_s": "Export from an ExportedProgram, s",
    "error": "Largest error over eager PyTorch's largest output",
}
PEERS = ("executorch", "onnxruntime", "openvino")
# If another engine's fp32 error exceeds this, its result is wrong and its time does not count.
WRONG = 1e-2
# These workloads measure overheads and are not real models, so the summary leaves them out.
TOYS = ("running_sum", "tiny_linear")


def markdown(rows: list[list[str]]) -> str:
    rows = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def table(results: dict[str, Results], measure: str) -> str:
    """Tabulate one measure for every engine, with the ratio of depute's value to each other's."""
    engines = list(dict.fromkeys(e for row in results.values() for e in row if measure in row[e]))
    peers = [e for e in engines if e != "depute" and "depute" in engines and measure != "error"]
    rows = [["workload", *engines, *(f"over {peer}" for peer in peers)]]
    for name, row in results.items():
        values = {engine: row.get(engine, {}).get(measure) for engine in engines}
        ratios = [
            values["depute"] / values[p] if values["depute"] and values[p] else None for p in peers
        ]
        shown = [
            "-" if x is None else f"{x:.3g}" if x < 1000 else f"{x:.0f}" for x in values.values()
        ]
        rows.append([name, *shown, *("-" if r is None else f"{r:.2f}" for r in ratios)])
    return markdown(rows)


def over_fastest_peer(results: dict[str, Results]) -> dict[str, float]:
    """For each model, return depute's latency divided by that of the fastest of PEERS."""
    ratios = {}
    for name, row in results.items():
        times = {e: figures["latency_ms"] for e, figures in row.items() if "latency_ms" in figures}
        right = (e for e in times if name in int8.ROWS or row[e]["error"] < WRONG)
        peers = [times[engine] for engine in right if engine in PEERS]
        if peers and "depute" in times and name not in TOYS:
            ratios[name] = times["depute"] / min(peers)
    return ratios


def text(results: dict[str, Results]) -> str:
    parts = [f"{title}\n\n{table(results, key)}" for key, title in MEASURES.items()]
    ratios = over_fastest_peer(results)
    # Peak GFLOP/s is measured after each workload. Background load only lowers it, so take the max.
    peak = max(row.get("depute", {}).get("peak_gflops", 0) for row in results.values())
    rows = [["workload", "over the fastest peer", "GFLOP/s", "peak", "share"]]
    for name, ratio in ratios.items():
        rate = results[name]["depute"].get("gflops")
        rates = [f"{rate:.0f}", f"{peak:.0f}", f"{rate / peak:.0%}"] if rate else ["-"] * 3
        rows.append([name, f"{ratio:.2f}", *rates])
    parts.append(markdown(rows))
    if floats := [ratio for name, ratio in ratios.items() if name not in int8.ROWS]:
        parts.append(f"Geometric mean of the fp32 rows: {statistics.geometric_mean(floats):.3f}")
    return "\n\n".join(parts)


def plot(results: dict[str, Results], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    ratios = over_fastest_peer(results)
    figure = Figure(figsize=(7, 1 + 0.28 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values())), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("depute's latency over the fastest of ExecuTorch, ONNX Runtime and OpenVINO")
    axes.invert_yaxis()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "depute"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})

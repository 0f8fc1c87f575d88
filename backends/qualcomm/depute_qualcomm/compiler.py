"""Calls Qualcomm's compiler, which runs in a separate process."""

import importlib.util
import json
import os
import pickle
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from depute import BackendError
from depute.plugins import ToolFailed, Unsupported, Worker
from depute_qualcomm import binary_info, worker
from depute_qualcomm.chips import Chip
from depute_qualcomm.drawing import to_dot

_CHATTER = re.compile("LIBNATIVE|File mapped weights|encryption config")


@dataclass(frozen=True)
class Compiled:
    context: bytes
    # The name of each compiled graph, and its Graphviz drawing ("" unless `draw` was set).
    graph_names: list[str]
    drawings: list[str]


def is_installed() -> bool:
    return importlib.util.find_spec("onnxruntime_qnn") is not None


# Unless told not to, ONNX Runtime reports its use to Microsoft.
_worker = Worker(
    ORT_DISABLE_TELEMETRY=os.environ.get("ORT_DISABLE_TELEMETRY", "1"), OPENBLAS_NUM_THREADS="1"
)


def _run(task: Callable[..., Any], folder: Path, *request: Any) -> Any:
    if not is_installed():
        raise BackendError(
            "Qualcomm's compiler is not installed. It comes with onnxruntime-qnn, for Linux and "
            "Python 3.11 or later. Elsewhere, use QnnPartitioner(precompile=False)"
        )
    try:
        code, _ = _worker.call(worker.in_fork, task, str(folder), *request)
    except ToolFailed as why:
        raise BackendError(f"the process of Qualcomm's compiler failed: {why}") from None
    if code:
        # The reason for declining is stored in the .pte file, so remove the temporary path.
        log = (folder / "log").read_text(errors="replace").replace(str(folder), ".")
        raise Unsupported(f"it crashed with signal {-code}" if code < 0 else _reason(log))
    return pickle.loads((folder / "answer").read_bytes())


def describe(context: bytes) -> Any:
    """Return a context binary's chip number, and the inputs and outputs of each of its graphs."""
    with tempfile.TemporaryDirectory(prefix="depute-qnn-") as name:
        Path(name, "context.bin").write_bytes(context)
        return _run(binary_info.describe, Path(name))


def compile_graphs(graphs: Sequence[bytes], chip: Chip, draw: bool = False) -> Compiled:
    """Compile ONNX models into one context binary, in which equal weights are stored once."""
    with tempfile.TemporaryDirectory(prefix="depute-qnn-") as name:
        folder = Path(name)
        for index, graph in enumerate(graphs):
            (folder / f"{index}.onnx").write_bytes(graph)
        _run(worker.compile_graphs, folder, len(graphs), chip.model, draw)
        names = [_graph_name(folder / f"context{index}.onnx") for index in range(len(graphs))]
        dumps = [(folder / f"{graph}.json").read_text() if draw else "" for graph in names]
        drawings = [dump and to_dot(json.loads(dump)) for dump in dumps]
        return Compiled((folder / "context0_qnn.bin").read_bytes(), names, drawings)


def _graph_name(path: Path) -> str:
    nodes = onnx.load(path).graph.node
    if [node.op_type for node in nodes] != ["EPContext"]:
        raise Unsupported(f"it makes {len(nodes)} graphs of the partition, not one")
    return str(nodes[0].name)


def _reason(log: str) -> str:
    """Return the log's first three messages, which give the cause of a failure.

    The last message only says that ops may not fall back to the CPU.
    """
    plain = re.sub(r"\x1b\[\d*;?\d*m|\d{4}-\d\d-\d\d [\d:.]+ \[[^\]]*\]", "", log)
    lines = [line.strip() for line in plain.splitlines() if not _CHATTER.search(line)]
    return " ".join(list(dict.fromkeys(filter(None, lines)))[:3])[:600]

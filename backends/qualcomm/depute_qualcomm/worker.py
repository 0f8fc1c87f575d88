"""The code that runs in the separate process of Qualcomm's compiler.

Each task runs in a new fork. The compiler numbers tensors with process-wide counters, so only a
fresh process gives reproducible output. A crash also ends only the fork.
"""

import ctypes
import functools
import os
import pickle
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

_PROVIDER = "QNNExecutionProvider"
_PR_SET_PDEATHSIG = 1


def compile_graphs(folder: str, count: int, soc_model: int, draw: bool) -> None:
    """Compile 0.onnx, 1.onnx and so on to one context binary, context0_qnn.bin."""
    import onnxruntime as ort
    import onnxruntime_qnn as qnn

    devices = [device for device in ort.get_ep_devices() if device.ep_name == _PROVIDER]
    sessions = []
    for index in range(count):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        # ONNX Runtime's optimizations would change the results of quantized (QDQ) graphs.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        for key, value in {
            "session.disable_cpu_ep_fallback": 1,
            "ep.context_enable": 1,
            "ep.context_embed_mode": 0,
            "ep.context_file_path": f"{folder}/context{index}.onnx",
            "ep.share_ep_contexts": int(count > 1),
            "ep.stop_share_ep_contexts": int(index == count - 1 > 0),
        }.items():
            options.add_session_config_entry(key, str(value))
        settings = {
            "backend_path": qnn.get_qnn_htp_path(),
            "soc_model": str(soc_model),
            "offload_graph_io_quantization": "0",
        }
        if draw:
            settings |= {"dump_json_qnn_graph": "1", "json_qnn_graph_dir": folder}
        options.add_provider_for_devices(devices, settings)
        model = Path(folder, f"{index}.onnx").read_bytes()
        sessions.append(ort.InferenceSession(model, options, enable_fallback=False))


@functools.cache
def _load() -> None:
    import onnxruntime as ort
    import onnxruntime_qnn as qnn

    ort.register_execution_provider_library(_PROVIDER, qnn.get_library_path())
    ctypes.CDLL(qnn.get_qnn_htp_path())


def in_fork(task: Callable[..., Any], folder: str, *request: Any) -> int:
    """Run a task in a fork that writes `answer` and `log` in `folder`. Returns its status."""
    _load()
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        # Kill this fork if its parent ends, for example on Ctrl-C.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        log = os.open(f"{folder}/log", os.O_WRONLY | os.O_CREAT)
        for stream in (1, 2):
            os.dup2(log, stream)
        Path(folder, "answer").write_bytes(pickle.dumps(task(folder, *request)))
    except BaseException as error:
        print(error, flush=True)
        os._exit(1)
    os._exit(0)

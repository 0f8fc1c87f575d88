"""How each engine exports a workload, and how it loads and runs the result."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Run = Callable[[], Any]


@dataclass(frozen=True)
class Engine:
    """Each function does its imports and returns a closure to time, so imports are not counted."""

    # Takes an ExportedProgram, example inputs and a path. Its closure writes the file at that path,
    # or returns the bytes for it.
    exporter: Callable[[Any, tuple[Any, ...], Path], Callable[[], bytes | None]] | None
    # Takes the workload's name, the file's path, NumPy inputs and a thread count. Its closure loads
    # the model, and returns a function that runs the model once and returns the first output.
    loader: Callable[[str, Path, list[Any], int], Callable[[], Run]]


def export_depute(program: Any, inputs: tuple[Any, ...], path: Path) -> Callable[[], bytes]:
    from depute import export
    from depute_xnnpack import XnnpackPartitioner

    return lambda: export(program, partitioners=[XnnpackPartitioner()]).buffer


def load_depute(name: str, path: Path, inputs: list[Any], threads: int) -> Callable[[], Run]:
    from depute import load, plugins
    from depute.runtime.adapter import native_plugin

    # Load the plugin untimed, as ExecuTorch loads its kernels and detects the CPU on import.
    native_plugin(plugins.find("xnnpack")).check_available()

    def timed() -> Run:
        run = load(path, threads=threads).run
        return lambda: run(*inputs)[0]

    return timed


def export_executorch(program: Any, inputs: tuple[Any, ...], path: Path) -> Callable[[], bytes]:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    def timed() -> bytes:
        edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
        return bytes(edge.to_executorch().buffer)

    return timed


def load_executorch(name: str, path: Path, inputs: list[Any], threads: int) -> Callable[[], Run]:
    import torch
    from executorch.extension.pybindings import portable_lib
    from executorch.runtime import Runtime, Verification

    if name.endswith("_int8"):
        import executorch.kernels.quantized  # noqa: F401
    portable_lib._unsafe_reset_threadpool(threads)
    runtime, tensors = Runtime.get(), [torch.from_numpy(array) for array in inputs]

    def timed() -> Run:
        program = runtime.load_program(path, verification=Verification.Minimal)
        method = program.load_method("forward")
        return lambda program=program: method.execute(tensors)[0]

    return timed


def _refuse_state(program: Any, engine: str) -> None:
    buffers = program.graph_signature.inputs_to_buffers
    users = [user for node in program.graph.nodes if node.name in buffers for user in node.users]
    if any(str(user.target).split(".")[1].endswith("_") for user in users):
        raise NotImplementedError(f"{engine} has no mutable state")


def export_onnx(program: Any, inputs: tuple[Any, ...], path: Path) -> Callable[[], None]:
    import onnxscript  # noqa: F401
    import torch.onnx

    _refuse_state(program, "ONNX")
    return lambda: torch.onnx.export(program, verbose=False).save(path, external_data=False)


def load_onnx(name: str, path: Path, inputs: list[Any], threads: int) -> Callable[[], Run]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1

    def timed() -> Run:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        feed = {given.name: x for given, x in zip(session.get_inputs(), inputs, strict=True)}
        return lambda: session.run(None, feed)[0]

    return timed


def export_openvino(program: Any, inputs: tuple[Any, ...], path: Path) -> Callable[[], None]:
    from depute_openvino.sdk import ov

    _refuse_state(program, "OpenVINO's conversion")

    def timed() -> None:
        model = ov.convert_model(program, input=[tuple(x.shape) for x in inputs])
        ov.save_model(model, path.with_suffix(".xml"), compress_to_fp16=False)

    return timed


def load_openvino(name: str, path: Path, inputs: list[Any], threads: int) -> Callable[[], Run]:
    from depute_openvino.sdk import ov

    # Without the hint, OpenVINO computes in bf16 on a processor that has it.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    core = ov.Core()

    def timed() -> Run:
        model = core.compile_model(path.with_suffix(".xml"), "CPU", settings)
        request = model.create_infer_request()
        return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]

    return timed


def load_eager(name: str, path: Path, inputs: list[Any], threads: int) -> Callable[[], Run]:
    import torch

    from benchmarks.variants import build

    torch.set_num_threads(threads)
    tensors = [torch.from_numpy(array) for array in inputs]

    def timed() -> Run:
        model, *_ = build(name)
        torch.set_grad_enabled(False)
        return lambda: model(*tensors)

    return timed


ENGINES = {
    "depute": Engine(export_depute, load_depute),
    "executorch": Engine(export_executorch, load_executorch),
    "onnxruntime": Engine(export_onnx, load_onnx),
    "openvino": Engine(export_openvino, load_openvino),
    "eager": Engine(None, load_eager),
}

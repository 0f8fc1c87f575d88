"""The entry point through which depute discovers the Core ML backend."""

import importlib.util
import sys

from depute.plugins import BackendInfo, Cost, Option, hookimpl

EXECUTORCH_ID = "CoreMLBackend"
# The backend id for partitions that ExecuTorch would run incorrectly: those that share mutable
# state with other partitions, or that take int8 tensors or sizes as arguments.
DEPUTE_ID = "DeputeCoreMLBackend"
# ExecuTorch's names for the compute units. In upper case, they name `coremltools.ComputeUnit`s.
COMPUTE_UNITS = ("all", "cpu_only", "cpu_and_gpu", "cpu_and_ne")
_UNITS = Option("compute_units", "Where Core ML may run the model.", choices=COMPUTE_UNITS)
MISSING = "it needs Apple's wheel of coremltools, which exists for macOS and for x86-64 Linux"


def has_core_ml() -> bool:
    return sys.platform == "darwin"


def unavailable() -> str | None:
    return None if has_core_ml() or importlib.util.find_spec("coremltools") else MISSING


@hookimpl
def depute_backend() -> BackendInfo:
    return BackendInfo(
        name="coreml",
        version="0.2.0",
        ids=[EXECUTORCH_ID, DEPUTE_ID],
        executorch_ids=[EXECUTORCH_ID],
        level="native" if has_core_ml() else "stand-in",
        tolerance=1e-3 if has_core_ml() else 1e-4,
        cost=Cost(gflops=4000, memory_gbps=50, call_us=200, transfer_gbps=10),
        unavailable=unavailable,
        export_options=[
            _UNITS,
            Option("precision", "The Neural Engine needs fp16.", choices=["fp16", "fp32"]),
            Option(
                "minimum_deployment_target",
                "The oldest system that must run the file, such as iOS17 or macOS14. "
                "The default is iOS18.",
            ),
        ],
        run_options=[
            _UNITS,
            Option(
                "cache", "The folder for compiled models, in place of the plugin's cache folder."
            ),
        ],
        partitioner="depute_coreml.partitioner:CoreMLPartitioner",
        preprocess="depute_coreml.partitioner:CoreMLPreprocess",
        quantizer="depute_coreml.quantizer:CoreMLQuantizer",
        backend=None if has_core_ml() else "depute_coreml.runtime:CoreMLBackend",
        library="depute_coreml:libdepute_coreml.so" if has_core_ml() else None,
    )

"""The entry point through which depute discovers the Core ML backend."""

import importlib.util
import sys

from depute.plugins import BackendInfo, Cost, hookimpl

EXECUTORCH_ID = "CoreMLBackend"
# The id of a blob that ExecuTorch would misread, since it shares state or takes int8 or sizes.
DEPUTE_ID = "DeputeCoreMLBackend"
# ExecuTorch's names for the compute units. In upper case, they name `coremltools.ComputeUnit`s.
COMPUTE_UNITS = ("all", "cpu_only", "cpu_and_gpu", "cpu_and_ne")
MISSING = "it needs Apple's wheel of coremltools, which exists for macOS and for x86-64 Linux"


def has_core_ml() -> bool:
    return sys.platform == "darwin"


def unavailable() -> str | None:
    return None if importlib.util.find_spec("coremltools") else MISSING


@hookimpl
def depute_backend() -> BackendInfo:
    return BackendInfo(
        name="coreml",
        version="0.1.0",
        ids=[EXECUTORCH_ID, DEPUTE_ID],
        executorch_ids=[EXECUTORCH_ID],
        level="native" if has_core_ml() else "stand-in",
        tolerance=1e-3 if has_core_ml() else 1e-4,
        cost=Cost(gflops=4000, memory_gbps=50, call_us=200, transfer_gbps=10),
        unavailable=unavailable,
        partitioner="depute_coreml.partitioner:CoreMLPartitioner",
        preprocess="depute_coreml.partitioner:CoreMLPreprocess",
        quantizer="depute_coreml.quantizer:CoreMLQuantizer",
        backend="depute_coreml.runtime:CoreMLBackend",
    )

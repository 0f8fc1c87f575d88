"""The entry point through which depute discovers the MPS backend."""

import sys

from depute.plugins import BackendInfo, Cost, Option, hookimpl

# The id differs from ExecuTorch's "MPSBackend" and "MLXBackend", which read other blobs.
BACKEND_ID = "DeputeMpsBackend"


@hookimpl
def depute_backend() -> BackendInfo:
    on_metal = sys.platform == "darwin"
    return BackendInfo(
        name="mps",
        version="0.2.0",
        ids=[BACKEND_ID],
        level="native" if on_metal else "stand-in",
        tolerance=1e-3 if on_metal else 1e-4,
        # These figures are a guess for an Apple M1, not a measurement.
        cost=Cost(gflops=1500, memory_gbps=60, call_us=300, transfer_gbps=20),
        export_options=[
            Option(
                "precision", "How fp32 tensors are stored and computed.", choices=["fp32", "fp16"]
            )
        ],
        partitioner="depute_mps.partitioner:MPSPartitioner",
        preprocess="depute_mps.partitioner:MPSPreprocess",
        quantizer="depute_mps.quantizer:MPSQuantizer",
        library="depute_mps:libdepute_mps.so",
    )

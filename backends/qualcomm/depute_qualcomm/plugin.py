"""The entry point through which depute discovers the Qualcomm backend."""

import platform

from depute.plugins import BackendInfo, Cost, hookimpl

# The id differs from ExecuTorch's QnnBackend, whose runtime cannot read these blobs.
BACKEND_ID = "DeputeQnnBackend"


@hookimpl
def depute_backend() -> BackendInfo:
    return BackendInfo(
        name="qualcomm",
        version="0.1.0",
        ids=[BACKEND_ID],
        level="emulated" if platform.machine() == "x86_64" else "native",
        cost=Cost(gflops=4000, memory_gbps=40, call_us=300, transfer_gbps=5),
        dynamic_shapes=False,
        deviations=["no-nan", "coarse-rounding"],
        partitioner="depute_qualcomm.partitioner:QnnPartitioner",
        preprocess="depute_qualcomm.preprocess:QnnPreprocess",
        quantizer="depute_qualcomm.quantizer:QnnQuantizer",
        library="depute_qualcomm:libdepute_qualcomm.so",
    )

"""The entry point through which depute discovers the Qualcomm backend."""

import platform

from depute.plugins import BackendInfo, Cost, Option, hookimpl
from depute_qualcomm.chips import CHIPS, DEFAULT_SOC

# The id differs from ExecuTorch's QnnBackend, whose runtime cannot read these blobs.
BACKEND_ID = "DeputeQnnBackend"


@hookimpl
def depute_backend() -> BackendInfo:
    return BackendInfo(
        name="qualcomm",
        version="0.2.0",
        ids=[BACKEND_ID],
        level="emulated" if platform.machine() == "x86_64" else "native",
        cost=Cost(gflops=4000, memory_gbps=40, call_us=300, transfer_gbps=5),
        dynamic_shapes=False,
        deviations=["no-nan", "coarse-rounding"],
        export_options=[
            Option(
                "soc",
                "The chip to compile for.",
                choices=list(dict.fromkeys([DEFAULT_SOC, *(c.name for c in CHIPS)])),
            ),
            Option(
                "precompile",
                "Store a context binary, instead of compiling at load time. "
                "By default, it depends on the size.",
                bool,
            ),
            Option("shards", "Split each partition into this many contexts.", int),
            Option(
                "share_weights",
                "Put all partitions in one context binary, which stores equal weights once.",
                bool,
            ),
            Option("draw", "Keep a drawing of each QNN graph.", bool),
        ],
        partitioner="depute_qualcomm.partitioner:QnnPartitioner",
        preprocess="depute_qualcomm.preprocess:QnnPreprocess",
        quantizer="depute_qualcomm.quantizer:QnnQuantizer",
        library="depute_qualcomm:libdepute_qualcomm.so",
    )

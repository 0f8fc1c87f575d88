"""The entry point through which depute discovers the XNNPACK backend."""

from depute.plugins import BackendInfo, Cost, hookimpl

BACKEND_ID = "XnnpackBackend"


@hookimpl
def depute_backend() -> BackendInfo:
    return BackendInfo(
        name="xnnpack",
        version="0.2.0",
        ids=[BACKEND_ID],
        executorch_ids=[BACKEND_ID],
        default=True,
        cost=Cost(gflops=100, memory_gbps=15, call_us=1),
        partitioner="depute_xnnpack.partitioner:XnnpackPartitioner",
        preprocess="depute_xnnpack.partitioner:XnnpackPreprocess",
        quantizer="depute_xnnpack.quantizer:XnnpackQuantizer",
        library="depute_xnnpack:libdepute_xnnpack.so",
    )

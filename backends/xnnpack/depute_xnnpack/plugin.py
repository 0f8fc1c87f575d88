"""The entry point."""

import os

import depute_xnnpack
from depute.plugins import BackendInfo, Cost, hookimpl

BACKEND_ID = "XnnpackBackend"


def _library() -> str:
    # An editable install keeps what was built apart from the sources.
    paths = [os.path.join(folder, "libdepute_xnnpack.so") for folder in depute_xnnpack.__path__]
    return next(filter(os.path.exists, paths), paths[0])


@hookimpl
def depute_backend() -> BackendInfo:
    return BackendInfo(
        name="xnnpack",
        version="0.1.0",
        ids=[BACKEND_ID],
        executorch_ids=[BACKEND_ID],
        default=True,
        cost=Cost(gflops=100, memory_gbps=15, call_us=1),
        partitioner="depute_xnnpack.partitioner:XnnpackPartitioner",
        preprocess="depute_xnnpack.partitioner:XnnpackPreprocess",
        quantizer="depute_xnnpack.quantizer:XnnpackQuantizer",
        library=_library(),
    )

"""The entry point. It names its parts, so that finding it imports neither torch nor an SDK."""

from depute.plugins import BackendInfo, hookimpl


@hookimpl
def depute_backend():
    return BackendInfo(
        name="ctoy",
        version="0.1.0",
        ids=["CtoyBackend"],
        partitioner="depute_ctoy.compiler:CtoyPartitioner",
        preprocess="depute_ctoy.compiler:CtoyPreprocess",
        quantizer="depute_ctoy.quantizer:CtoyQuantizer",
        library="depute_ctoy:libdepute_ctoy.so",
    )

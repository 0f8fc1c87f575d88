"""The entry point through which depute discovers the OpenVINO backend."""

from depute.plugins import BackendInfo, Cost, Option, hookimpl

# The id differs from ExecuTorch's OpenvinoBackend, whose runtime reads other blobs.
BACKEND_ID = "DeputeOpenVINO"
DEVICES = ("CPU", "GPU", "NPU")


@hookimpl
def depute_backend() -> BackendInfo:
    return BackendInfo(
        name="openvino",
        version="0.2.0",
        ids=[BACKEND_ID],
        cost=Cost(gflops=90, memory_gbps=15, call_us=20),
        deviations=["no-nan", "int32"],
        export_options=[
            Option("device", "The kind of device that the file is for.", choices=DEVICES),
            Option("fp16", "Let a GPU compute in fp16. An NPU always does.", bool),
        ],
        partitioner="depute_openvino.partitioner:OpenVINOPartitioner",
        preprocess="depute_openvino.partitioner:OpenVINOPreprocess",
        quantizer="depute_openvino.quantizer:OpenVINOQuantizer",
        library="depute_openvino:libdepute_openvino.so",
    )

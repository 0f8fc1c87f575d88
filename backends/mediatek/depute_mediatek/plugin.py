"""The entry point through which depute discovers the MediaTek backend."""

from depute.plugins import BackendInfo, hookimpl

# For each chip, the backend id of its TFLite blobs. runtime/plugin.cpp has the same list.
TFLITE_IDS = {chip: f"DeputeMediaTek.{chip}" for chip in ("mt6989", "mt6991", "mt6993")}
DLA_ID = "NeuropilotBackend"


@hookimpl
def depute_backend() -> BackendInfo:
    return BackendInfo(
        name="mediatek",
        version="0.1.0",
        ids=[*TFLITE_IDS.values(), DLA_ID],
        executorch_ids=[DLA_ID],
        level="stand-in",
        dynamic_shapes=False,
        partitioner="depute_mediatek.partitioner:NeuroPilotPartitioner",
        preprocess="depute_mediatek.partitioner:NeuroPilotPreprocess",
        quantizer="depute_mediatek.quantizer:NeuroPilotQuantizer",
        library="depute_mediatek:libdepute_mediatek.so",
    )

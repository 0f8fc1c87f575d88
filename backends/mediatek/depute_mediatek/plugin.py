"""The entry point through which depute discovers the MediaTek backend."""

from depute.plugins import BackendInfo, Option, hookimpl

# For each chip, the backend id of its TFLite blobs. runtime/plugin.cpp has the same list.
TFLITE_IDS = {chip: f"DeputeMediaTek.{chip}" for chip in ("mt6989", "mt6991", "mt6993")}
DEFAULT_PLATFORM = "mt6991"
DLA_ID = "NeuropilotBackend"


@hookimpl
def depute_backend() -> BackendInfo:
    return BackendInfo(
        name="mediatek",
        version="0.2.0",
        ids=[*TFLITE_IDS.values(), DLA_ID],
        executorch_ids=[DLA_ID],
        level="stand-in",
        dynamic_shapes=False,
        export_options=[
            Option(
                "platform",
                "The chip to compile for.",
                choices=list(dict.fromkeys([DEFAULT_PLATFORM, *TFLITE_IDS])),
            ),
            Option(
                "dla",
                "Compile with the NeuroPilot SDK. The default is to do so if it is installed.",
                bool,
            ),
            Option("timeout", "The seconds that the SDK may take for each partition.", float),
            Option(
                "keep_tflite",
                "Keep the TFLite model beside a DLA, as depute's runtime needs.",
                bool,
            ),
        ],
        partitioner="depute_mediatek.partitioner:NeuroPilotPartitioner",
        preprocess="depute_mediatek.partitioner:NeuroPilotPreprocess",
        quantizer="depute_mediatek.quantizer:NeuroPilotQuantizer",
        library="depute_mediatek:libdepute_mediatek.so",
    )

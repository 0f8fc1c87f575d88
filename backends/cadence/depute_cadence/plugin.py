"""The entry point through which depute discovers the Cadence backend."""

from depute.plugins import BackendInfo, Option, hookimpl

BACKEND_ID = "DeputeCadence"


@hookimpl
def depute_backend() -> BackendInfo:
    return BackendInfo(
        name="cadence",
        version="0.2.0",
        ids=[BACKEND_ID],
        level="emulated",
        dynamic_shapes=False,
        export_options=[
            Option(
                "count_instructions",
                "Run each partition on qemu-xtensa, and report the counts.",
                bool,
            )
        ],
        partitioner="depute_cadence.partitioner:CadencePartitioner",
        preprocess="depute_cadence.partitioner:CadencePreprocess",
        quantizer="depute_cadence.quantizer:CadenceQuantizer",
        library="depute_cadence:libdepute_cadence.so",
    )

"""The entry point through which depute discovers the Arm backend."""

from depute.plugins import BackendInfo, Option, hookimpl

# ExecuTorch has no runtime for TOSA, so the TOSA id is specific to depute.
TOSA_ID = "DeputeTosa"
ETHOS_U_ID = "EthosUBackend"


@hookimpl
def depute_backend() -> BackendInfo:
    return BackendInfo(
        name="arm",
        version="0.2.0",
        ids=[TOSA_ID, ETHOS_U_ID],
        executorch_ids=[ETHOS_U_ID],
        level="emulated",
        slow=True,
        dynamic_shapes=False,
        export_options=[
            Option(
                "target",
                "A chip such as ethos-u55-128, ethos-u65-256 or ethos-u85-256, or a "
                "TOSA specification such as TOSA-1.0+INT. The default is all of TOSA.",
            ),
            Option(
                "system_config", "For an Ethos-U, the system's section in Vela's configuration."
            ),
            Option(
                "memory_mode", "For an Ethos-U, the memory mode's section in Vela's configuration."
            ),
            Option(
                "config",
                "For an Ethos-U, Vela's configuration file. The default is Arm's vela.ini.",
            ),
            Option(
                "optimize", "For an Ethos-U, what Vela optimizes.", choices=["performance", "size"]
            ),
            Option("arena_cache_size", "For an Ethos-U, the bytes of SRAM that Vela may use.", int),
            Option(
                "host_copy",
                "For an Ethos-U, also store TOSA, so that the file runs on a computer.",
                bool,
            ),
            Option("intermediates", "A folder in which to save each partition's graph."),
        ],
        partitioner="depute_arm.partitioner:partitioner_for",
        preprocess="depute_arm.partitioner:ArmPreprocess",
        quantizer="depute_arm.quantizer:ArmQuantizer",
        backend="depute_arm.runtime:ReferenceModel",
    )

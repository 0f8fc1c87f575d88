"""The entry point through which depute discovers the Arm backend."""

from depute.plugins import BackendInfo, hookimpl

# ExecuTorch has no runtime for TOSA, so the TOSA id is specific to depute.
TOSA_ID = "DeputeTosa"
ETHOS_U_ID = "EthosUBackend"


@hookimpl
def depute_backend() -> BackendInfo:
    return BackendInfo(
        name="arm",
        version="0.1.0",
        ids=[TOSA_ID, ETHOS_U_ID],
        executorch_ids=[ETHOS_U_ID],
        level="emulated",
        slow=True,
        dynamic_shapes=False,
        partitioner="depute_arm.partitioner:TosaPartitioner",
        preprocess="depute_arm.partitioner:ArmPreprocess",
        quantizer="depute_arm.quantizer:ArmQuantizer",
        backend="depute_arm.runtime:ReferenceModel",
    )

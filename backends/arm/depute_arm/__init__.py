"""The Arm backend of depute. Importing it loads neither torch nor Arm's tools."""

from pathlib import Path
from typing import TYPE_CHECKING

from depute.plugins import lazy_exports

if TYPE_CHECKING:
    from depute_arm.partitioner import EthosUPartitioner, TosaPartitioner
    from depute_arm.quantizer import ArmQuantizer

__all__ = ["ArmQuantizer", "EthosUPartitioner", "TosaPartitioner", "device_dir"]
__getattr__ = lazy_exports(
    __name__,
    {
        "ArmQuantizer": ".quantizer",
        "EthosUPartitioner": ".partitioner",
        "TosaPartitioner": ".partitioner",
    },
)


def device_dir() -> str:
    """Return the folder of the Ethos-U backend's C sources, to compile into firmware."""
    return str(Path(__file__).with_name("device"))

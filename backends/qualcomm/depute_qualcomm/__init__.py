"""The Qualcomm backend of depute. Importing it loads neither torch nor Qualcomm's libraries."""

from typing import TYPE_CHECKING

from depute.plugins import lazy_exports

if TYPE_CHECKING:
    from depute_qualcomm.blob import read_partitions
    from depute_qualcomm.partitioner import QnnPartitioner
    from depute_qualcomm.quantizer import QnnQuantizer
    from depute_qualcomm.wrapping import wrap_context

__all__ = ["QnnPartitioner", "QnnQuantizer", "read_partitions", "wrap_context"]
__getattr__ = lazy_exports(
    __name__,
    {
        "QnnPartitioner": ".partitioner",
        "QnnQuantizer": ".quantizer",
        "read_partitions": ".blob",
        "wrap_context": ".wrapping",
    },
)

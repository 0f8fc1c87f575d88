"""The quantizer for the ops that the Cadence kernels compute in int8."""

from typing import Any, ClassVar

from torch.fx import Node

from depute.graph import base_name
from depute.quantizers import SCHEMES, Role, Scheme, TableQuantizer
from depute_cadence.rules.elementwise import CLAMPS, FUNCTIONS


class CadenceQuantizer(TableQuantizer):
    """Quantizes a model for the Cadence kernels. See `TableQuantizer` for the arguments."""

    schemes: ClassVar[Any] = {name: SCHEMES[name] for name in ("int8", "int8-per-tensor")}
    table: ClassVar[Any] = {
        Role.WEIGHTED: "linear conv1d conv2d batch_norm",
        Role.COMPUTES: f"{FUNCTIONS} add sub rsub mul div pow matmul mm bmm mean sum avg_pool1d "
        "avg_pool2d adaptive_avg_pool1d adaptive_avg_pool2d softmax log_softmax",
        Role.NORMALIZES: "layer_norm rms_norm",
        Role.KEEPS: f"{CLAMPS} amax cat constant_pad_nd expand max_pool1d max_pool2d pad permute "
        "select slice split t transpose",
    }
    integer_only = True

    def scheme_for(self, node: Node) -> Scheme | None:
        # These ops run only as lookup tables, so their other arguments must be numbers.
        is_binary = len(node.all_input_nodes) > 1 or "mode" in str(node.target)
        if base_name(node) in ("div", "pow", "rsub", *CLAMPS.split()) and is_binary:
            return None
        return super().scheme_for(node)

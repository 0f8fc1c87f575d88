"""The quantizer for TOSA's integer profile, which is what an Ethos-U runs."""

import dataclasses
from typing import Any, ClassVar

from depute.quantizers import SCHEMES, Role, TableQuantizer
from depute_arm.rules.pointwise import TABLES


class ArmQuantizer(TableQuantizer):
    """Quantizes a model for TOSA or Ethos-U. See `TableQuantizer` for the arguments."""

    schemes: ClassVar[Any] = {
        # `balanced` keeps 4-bit weights from -7 to 7, because TOSA's int4 has no -8.
        name: dataclasses.replace(SCHEMES[name], balanced=True)
        for name in ("int8", "int8-per-tensor", "8a4w", "16a8w", "16a4w")
    }
    table: ClassVar[Any] = {
        Role.WEIGHTED: "batch_norm conv1d conv2d conv3d conv_transpose1d conv_transpose2d linear",
        Role.COMPUTES: " ".join(name.partition(".")[0] for name in TABLES.split())
        + """ adaptive_avg_pool1d adaptive_avg_pool2d add addmm avg_pool1d avg_pool2d baddbmm bmm
        clamp clamp_max clamp_min cumsum div dot hardtanh log_softmax masked_fill matmul maximum
        mean minimum mm mul mv relu relu6 rsub scaled_dot_product_attention softmax sub sum
        where""",
        Role.NORMALIZES: "group_norm instance_norm layer_norm prelu rms_norm",
        Role.KEEPS: """amax amin cat channel_shuffle constant_pad_nd expand flip index_select max
        max_pool1d max_pool2d min pad permute pixel_shuffle pixel_unshuffle repeat repeat_interleave
        roll select slice split stack t transpose tril triu upsample_bilinear2d
        upsample_linear1d upsample_nearest1d upsample_nearest2d""",
    }
    integer_only = True

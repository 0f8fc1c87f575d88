"""Quantization, built on torchao's PT2E flow.

The module `flow` implements `depute.quantize`. A backend's quantizer subclasses
`annotator.TableQuantizer`, and picks its schemes from `schemes`. The other modules calibrate,
rewrite the graph, and measure the accuracy.
"""

from typing import TYPE_CHECKING

from depute._lazy import lazy_exports

if TYPE_CHECKING:
    from depute.quantizers.annotator import FixedRange, Role, TableQuantizer
    from depute.quantizers.calibrated import Calibrated
    from depute.quantizers.calibration import ImageFolder
    from depute.quantizers.flow import calibrate
    from depute.quantizers.schemes import SCHEMES, Scheme
    from depute.quantizers.sensitivity import AccuracyReport

__all__ = [
    "SCHEMES",
    "AccuracyReport",
    "Calibrated",
    "FixedRange",
    "ImageFolder",
    "Role",
    "Scheme",
    "TableQuantizer",
    "calibrate",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "SCHEMES": ".schemes",
        "AccuracyReport": ".sensitivity",
        "Calibrated": ".calibrated",
        "FixedRange": ".annotator",
        "ImageFolder": ".calibration",
        "Role": ".annotator",
        "Scheme": ".schemes",
        "TableQuantizer": ".annotator",
        "calibrate": ".flow",
    },
)

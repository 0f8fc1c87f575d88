"""The compilation target: a TOSA specification, and optionally an Ethos-U chip."""

from dataclasses import dataclass
from pathlib import Path

from depute import ExportError
from depute.plugins import CompileSpec
from depute_arm.vela import Vela

_FEATURES = ("INT", "FP", "int16", "int4")
EVERYTHING = "TOSA-1.0+INT+FP+int16+int4"
ETHOS_U = "TOSA-1.0+INT+int16+int4"
QUANTIZE_FIRST = (
    'Quantize the model first: depute.quantize(model, args, quantizer="arm", calibration=...), '
    "which uses depute_arm.ArmQuantizer"
)


def features_of(specification: str) -> tuple[str, ...]:
    """Return the profiles and extensions in a string such as "TOSA-1.0+INT+int16"."""
    version, *named = str(specification).lower().split("+")
    features = tuple(feature for feature in _FEATURES if feature.lower() in named)
    known = version in ("tosa-1.0", "tosa-1.0.0") and len(features) == len(named)
    if not known or not ("INT" in features or features == ("FP",)):
        raise ExportError(
            f"there is no TOSA specification {specification!r}. Give TOSA-1.0+INT, TOSA-1.0+FP or "
            "TOSA-1.0+INT+FP; after INT, +int16 and +int4 may follow"
        )
    return features


@dataclass(frozen=True)
class Target(CompileSpec):
    """A compile spec with extra settings for the TOSA builder. They are not saved in the file."""

    features: tuple[str, ...]
    intermediates: Path | None = None
    vela: Vela | None = None
    host_copy: bool = False

    @property
    def name(self) -> str:
        return self.value.decode()

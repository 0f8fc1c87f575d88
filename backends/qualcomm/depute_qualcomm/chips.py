"""The Qualcomm chips that this backend can compile for."""

from dataclasses import dataclass

from depute import ExportError


@dataclass(frozen=True)
class Chip:
    name: str
    # The chip's Qnn_SocModel_t, which differs from the number in /sys/devices/soc0/soc_id.
    model: int
    # The generation of the chip's NPU (the HTP), such as 75 for v75.
    arch: int


DEFAULT_SOC = "SM8650"
CHIPS = (
    Chip("SA8295", 39, 68),
    Chip("SM8450", 36, 69),
    Chip("SM8475", 42, 69),
    Chip("SM8550", 43, 73),
    Chip("SM8650", 57, 75),
    Chip("SM8750", 69, 79),
    Chip("SM8850", 87, 81),
)


def find_chip(name: str) -> Chip:
    """Look a chip up by name, or raise: Qualcomm's compiler would accept a wrong name silently."""
    for chip in CHIPS:
        if chip.name == str(name).upper():
            return chip
    raise ExportError(
        f"the chip {name!r} is unknown. Give one of {', '.join(chip.name for chip in CHIPS)}. "
        "On a phone, `getprop ro.soc.model` tells which it has"
    )

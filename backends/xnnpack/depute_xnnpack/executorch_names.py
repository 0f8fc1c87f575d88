"""ExecuTorch's way to set up XNNPACK's quantizer, for scripts that were written for it."""

from dataclasses import dataclass
from typing import Any

from depute import ExportError
from depute.quantizers import Scheme
from depute_xnnpack.quantizer import XnnpackQuantizer


@dataclass(frozen=True, kw_only=True)
class _Config(Scheme):
    qat: bool = False


def get_symmetric_quantization_config(
    is_per_channel: bool = False, is_qat: bool = False, is_dynamic: bool = False, **ranges: int
) -> Scheme:
    """Return the Scheme "int8-per-tensor", "int8" or "int8-dynamic" for these settings."""
    usual = {"act_qmin": -128, "act_qmax": 127, "weight_qmin": -127, "weight_qmax": 127}
    if changed := [key for key, value in ranges.items() if usual.get(key) != value]:
        raise ExportError(
            f'depute does not take {changed[0]}. For 4 bits, use XnnpackQuantizer("8da4w")'
        )
    return _Config(
        granularity="channel" if is_per_channel else "tensor",
        dynamic=is_dynamic,
        only=("linear",) if is_dynamic else None,
        qat=is_qat,
    )


class XNNPACKQuantizer(XnnpackQuantizer):
    """An XnnpackQuantizer that quantizes nothing until its setters are called, as in ExecuTorch."""

    def __init__(self) -> None:
        super().__init__(None)

    def _with(self, config: Scheme | None, **settings: Any) -> "XNNPACKQuantizer":
        if not isinstance(config, Scheme | None):
            raise ExportError("give a config from depute_xnnpack.get_symmetric_quantization_config")
        added = XnnpackQuantizer(**settings)
        self.modules, self.ops = self.modules | added.modules, self.ops | added.ops
        self.qat |= getattr(config, "qat", False)
        return self

    def set_global(self, quantization_config: Scheme | None) -> "XNNPACKQuantizer":
        """Set the default scheme, for every layer that no other setter covers."""
        self._with(quantization_config).scheme = quantization_config
        return self

    def set_module_name(
        self, module_name: str, quantization_config: Scheme | None
    ) -> "XNNPACKQuantizer":
        """Set the scheme of the submodule with this name."""
        return self._with(quantization_config, modules={module_name: quantization_config})

    def set_module_type(
        self, module_type: type, quantization_config: Scheme | None
    ) -> "XNNPACKQuantizer":
        """Set the scheme of the submodules of this class."""
        return self._with(quantization_config, modules={module_type: quantization_config})

    def set_operator_type(
        self, operator_type: Any, quantization_config: Scheme | None
    ) -> "XNNPACKQuantizer":
        """Set the scheme of one op."""
        return self._with(quantization_config, ops={operator_type: quantization_config})

    def set_filter_function(self, filter_fn: Any) -> None:
        """Raise an error that says what to use instead, since depute has no filter function."""
        raise ExportError(
            "depute has no filter function. Subclass XnnpackQuantizer, and override scheme_for"
        )

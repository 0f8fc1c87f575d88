"""Imports OpenVINO without its telemetry."""

import sys
from typing import Any

# Importing OpenVINO sends usage data to Intel, unless the user has opted out or the telemetry
# package is absent. Setting that package to None in `sys.modules` makes its import fail, so
# OpenVINO uses a stub.
_telemetry = sys.modules.get("openvino_telemetry")
_modules: dict[str, Any] = sys.modules
_modules["openvino_telemetry"] = None
try:
    import openvino as ov
    from openvino.frontend.pytorch import ConversionExtension
    from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder
finally:
    del _modules["openvino_telemetry"]
    if _telemetry is not None:
        _modules["openvino_telemetry"] = _telemetry

__all__ = ["ConversionExtension", "TorchFXPythonDecoder", "ov"]

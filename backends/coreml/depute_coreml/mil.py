"""The calls that export makes to coremltools: building and checking ops, and serializing them.

`coremltools.convert` is not used, because it writes the date into the model, and always runs passes
that change results. One of them rewrites sqrt(x ** 2) as x.
"""

import logging
import re
import tempfile
import threading
from pathlib import Path
from typing import Any

from depute.plugins import Unsupported
from depute_coreml.plugin import MISSING

# Mute logging during the import, as coremltools warns about each Apple library that Linux lacks.
_muted = logging.root.manager.disable
logging.disable(logging.WARNING)
try:
    import coremltools as ct
    import coremltools.libmilstoragepython  # Only Apple's wheels have this module.
    from coremltools.converters.mil import mil
    from coremltools.converters.mil.backend.mil.load import load as _to_spec
    from coremltools.converters.mil.mil.passes.pass_registry import PASS_REGISTRY
except ImportError as error:
    raise ImportError(f"{MISSING} ({error})") from error
finally:
    logging.disable(_muted)

types, Var, new_symbol = mil.types, mil.Var, mil.get_new_symbol
MAX_RANK = 5
# The supported deployment targets: each iOS version, and the macOS of the same year.
TARGETS = {15: "macOS12", 16: "macOS13", 17: "macOS14", 18: "macOS15", 26: "macOS26"}

_PASSES = "common::dead_code_elimination", "nn_backend::handle_unused_inputs"
# coremltools keeps the function that it is building in a global.
_lock = threading.Lock()


def too_old(feature: str, needed: int, target: int) -> str:
    """Return why the deployment target lacks a feature, or "" if it has the feature."""
    lack = f"{feature} needs minimum_deployment_target iOS{needed} ({TARGETS[needed]}) or later"
    return f"{lack}, but it is iOS{target}" if target < needed else ""


def unnumbered(message: object) -> str:
    """Replace coremltools' names for dynamic sizes, such as is12, with "?" in a message.

    The names vary between runs, and messages are saved in the .pte file, which must not vary.
    """
    return re.sub(r"\bis\d+\b", "?", str(message))


def placeholder(shape: Any, dtype: Any, is_state: bool = False) -> Any:
    make = mil.Builder.state_tensor_placeholder if is_state else mil.Builder.placeholder
    return make(shape, types.numpy_type_to_builtin_type(dtype))


class Function(mil.Function):
    def __init__(self, inputs: dict[str, Any], target: int) -> None:
        super().__init__(inputs, ct.target[f"iOS{target}"])

    def _propagate_nonreplaceable_vars(self) -> None:
        """Do nothing. coremltools' version makes building a function take quadratic time.

        Only passes that replace values need it, and none of those is run.
        """

    def add(self, op: str, name: str, inputs: dict[str, Any]) -> Any:
        try:
            with _lock, self:
                made = getattr(mil.Builder, op)(name=name, **inputs)
        except (ValueError, TypeError, NotImplementedError) as error:
            raise Unsupported(f"coremltools refuses its {op}: {unnumbered(error)}") from error
        if isinstance(made, Var) and made.rank > MAX_RANK:
            raise Unsupported(
                f"it needs a tensor of rank {made.rank}; Core ML's limit is {MAX_RANK}"
            )
        return made

    def serialize(self, outputs: list[Any], inputs: list[Any]) -> tuple[Any, bytes | None]:
        """Return the model's protobuf and its weights file. `inputs` are TensorTypes."""
        self.set_outputs(outputs)
        self.set_input_types(tuple(inputs))
        program = mil.Program()
        program.add_function("main", self)
        with _lock, tempfile.TemporaryDirectory() as folder:
            for name in _PASSES:
                PASS_REGISTRY[name](program)
            # coremltools names the ops that it generates from process-wide counters. Rename them,
            # so that the same model always gives the same bytes.
            for index, op in enumerate(self.operations):
                if op.op_type in ("const", "identity") and op.outputs[0] not in outputs:
                    op.name = op.outputs[0].name = f"{op.op_type}{index}"
            try:
                program._check_early_error_out_for_invalid_program()
            except ValueError as error:
                raise Unsupported(unnumbered(error)) from error
            version = self.opset_version.value
            spec = _to_spec(program, folder, specification_version=version, convert_to="mlprogram")
            weights = Path(folder, "weight.bin")
            return spec, weights.read_bytes() if weights.exists() else None

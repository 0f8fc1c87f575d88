"""The options of `to_edge` and `to_executorch`, named as in ExecuTorch.

No option is silently ignored.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from depute.errors import ExportError

_SEPARATE_WEIGHTS = "Use program.save(path, weights=...), which writes a .ptd file"
_NO_PLANNER = "depute always plans memory itself, and reads inputs in place, so leave it out"
_FIXED_ALIGNMENT = "depute aligns all data for its kernels, so leave it out"
# Setting one of these raises an error with this advice.
_REFUSED = {
    "external_constants": _SEPARATE_WEIGHTS,
    "external_mutable_weights": "Use depute.training, whose Trainer saves the trained weights",
    "memory_planning_pass": _NO_PLANNER,
    "sym_shape_eval_pass": "depute plans for the upper bounds in dynamic_shapes, so leave it out",
    "to_out_var_pass": "depute chooses each op's kernel itself, so leave it out",
    "segment_alignment": _FIXED_ALIGNMENT,
    "constant_tensor_alignment": _FIXED_ALIGNMENT,
    "delegate_alignment": _FIXED_ALIGNMENT,
    "generate_etrecord": "Every file holds its debug information. Use `depute profile`, "
    "depute.compare, or program.save(path, debug=...) to keep it apart",
}
# Setting one of these cannot change a result, so it only adds this note to the report.
_NOTED = {
    "preserve_ops": "depute decomposes an op only if no backend or kernel takes it",
    "emit_stacktrace": "program.save(path, debug=...) moves source lines out of the file",
    **dict.fromkeys(
        ("_check_ir_validity", "_core_aten_ops_exception_list", "_skip_dim_order", "_use_edge_ops"),
        "depute has no edge dialect",
    ),
    **dict.fromkeys(
        (
            *("do_quant_fusion_and_const_prop", "emit_mutable_buffer_names"),
            *("extract_delegate_segments", "remove_view_copy", "run_reinplace_pass"),
        ),
        "depute always does that",
    ),
}


@dataclass
class EdgeCompileConfig:
    """Options of `to_edge`.

    `runtime="executorch"` uses only what ExecuTorch's runtime can run. `allow_training_mode`
    permits active dropout and batch statistics. The other fields are ExecuTorch's. They have no
    effect, and the report says so.
    """

    _: KW_ONLY
    runtime: str = "depute"
    allow_training_mode: bool = False
    preserve_ops: Sequence[Any] = ()
    _check_ir_validity: bool = True
    _core_aten_ops_exception_list: Sequence[Any] = ()
    _skip_dim_order: bool = False
    _use_edge_ops: bool = True


@dataclass
class ExecutorchBackendConfig:
    """Options of `to_executorch`.

    `passes` run after the user's other passes. The fields that default to True are things that
    depute always does. Setting any other field raises an error that says what to do instead.
    """

    _: KW_ONLY
    passes: Sequence[Callable[..., Any]] = ()
    do_quant_fusion_and_const_prop: bool = True
    emit_mutable_buffer_names: bool = True
    emit_stacktrace: bool = True
    extract_delegate_segments: bool = True
    remove_view_copy: bool = True
    run_reinplace_pass: bool = True
    external_constants: Any = False
    external_mutable_weights: bool = False
    memory_planning_pass: Any = None
    sym_shape_eval_pass: Any = None
    to_out_var_pass: Any = None
    segment_alignment: int | None = None
    constant_tensor_alignment: int | None = None
    delegate_alignment: int | None = None


def refuse(name: str) -> ExportError:
    advice = _REFUSED.get(name, "It has no equivalent, so leave it out")
    return ExportError(f"depute does not take ExecuTorch's {name}. {advice}")


def notes_on(config: Any, used: Sequence[str]) -> list[str]:
    """Return a note, or raise, for each non-default field of `config` that is not in `used`."""
    if config is None:
        return []
    if not dataclasses.is_dataclass(config) or isinstance(config, type):
        raise ExportError(f"{config!r} is not an EdgeCompileConfig or an ExecutorchBackendConfig")
    defaults = {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in dataclasses.fields(config)
    }
    notes = []
    for name, value in vars(config).items():
        is_default = name in defaults and (
            value == defaults[name] or (value, defaults[name]) == ([], ())
        )
        if name in used or is_default:
            continue
        if name not in _NOTED:
            raise refuse(name)
        notes.append(f"{name} has no effect: {_NOTED[name]}")
    return notes

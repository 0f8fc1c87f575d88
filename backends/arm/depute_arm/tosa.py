"""TOSA graphs: building them, checking them against a specification, and serializing them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tosa_tools import tosa_serializer as ts

from depute.plugins import Unsupported
from depute_arm.targets import Target

Shape = tuple[int, ...]

_DTYPES = {"float32": ts.DType.FP32, "float16": ts.DType.FP16} | {
    name: getattr(ts.DType, name.upper())
    for name in ("bool", "int4", "int8", "int16", "int32", "int48", "shape")
}
_HELD_AS = {"int4": "int8", "int48": "int64", "shape": "int64"}
_ATTRIBUTES = {
    name.lower().removesuffix("attribute"): name
    for name in dir(ts.TosaSerializerAttribute)
    if name.endswith("Attribute")
}
_ENUMS = {"acc_type": _DTYPES, "mode": ts.ResizeMode.__members__}
_WITH_NAN = {"CLAMP", "MAXIMUM", "MINIMUM", "MAX_POOL2D", "REDUCE_MAX", "REDUCE_MIN"}
# The operators whose integer forms are in the FP profile as well as the INT profile.
_IN_BOTH = {"CONST", "IDENTITY", "ADD", "SUB", "MUL"}
_NEEDS_INT16 = {"CLAMP", "CONCAT", "MAX_POOL2D", "RESIZE", "TABLE"}
# The limits on rank, kernel size and tensor list length in "8K", the level of TOSA that is
# targeted.
MAX_RANK, MAX_KERNEL, MAX_LIST = 6, 8192, 64


@dataclass(frozen=True, eq=False)
class Tensor:
    """The result of an operator, or an input of the graph if `op` is empty."""

    op: str
    dtype: str
    shape: Shape
    inputs: Sequence["Tensor"] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    data: Any = None

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")


def constant(values: Any, dtype: str) -> Tensor:
    with np.errstate(over="ignore"):
        data = np.atleast_1d(np.asarray(values).astype(_HELD_AS.get(dtype, dtype), copy=False))
    return Tensor("CONST_SHAPE" if dtype == "shape" else "CONST", dtype, data.shape, data=data)


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    x, shape = x.inputs[0] if x.op == "RESHAPE" else x, tuple(shape)
    if x.data is not None:
        return constant(x.data.reshape(shape), x.dtype)
    if x.shape == shape:
        return x
    return Tensor("RESHAPE", x.dtype, shape, [x, constant(shape, "shape")])


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    shape = tuple(x.shape[dim] for dim in order)
    if x.data is not None:
        return constant(x.data.transpose(order), x.dtype)
    moved = [dim for dim in order if x.shape[dim] != 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    return Tensor("TRANSPOSE", x.dtype, shape, [x], {"perms": list(order)})


def walk(outputs: Sequence[Tensor]) -> Iterator[Tensor]:
    """Yield each tensor that the outputs need, in topological order."""
    seen: set[Tensor] = set()
    stack = [(tensor, False) for tensor in reversed(outputs)]
    while stack:
        tensor, ready = stack.pop()
        if ready:
            yield tensor
        elif tensor not in seen:
            seen.add(tensor)
            stack += [(tensor, True), *((used, False) for used in reversed(tensor.inputs))]


def check(tensor: Tensor, target: Target) -> None:
    """Raise Unsupported if an operator is outside the target's profiles, extensions or level."""
    dtypes = {x.dtype for x in (tensor, *tensor.inputs[:1])}
    needs = set()
    if any(dtype.startswith("float") for dtype in dtypes):
        needs.add("FP")
    elif tensor.op and tensor.op not in _IN_BOTH and not dtypes <= {"bool", "shape"}:
        needs.add("INT")
    if "int48" in dtypes or ("int16" in dtypes and tensor.op in _NEEDS_INT16):
        needs.add("int16")
    if missing := sorted(needs.difference(target.features)):
        what = f"{tensor.op} on {' and '.join(sorted(dtypes))}"
        raise Unsupported(f"{what} needs +{'+'.join(missing)}, which {target.name} lacks")
    if len(tensor.shape) > MAX_RANK or math.prod(tensor.shape) >= 2**29:
        raise Unsupported(
            f"it needs a tensor of shape {list(tensor.shape)}; TOSA's limits are rank {MAX_RANK} "
            "and 2 GiB"
        )


def serialize(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bytes:
    """Write a graph as a TOSA FlatBuffer, eliminating common subexpressions."""
    writer = ts.TosaSerializer("", targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False)
    block = writer.currRegion.currBasicBlock
    names: dict[Tensor, str] = {}
    written: dict[Any, str] = {}

    def write(x: Tensor, name: str) -> str:
        if x.data is not None:
            writer.addConst(x.shape, _DTYPES[x.dtype], np.ascontiguousarray(x.data), name)
            return name
        block.addTensor(name, x.shape, _DTYPES[x.dtype])
        if x.op:
            sources = [names[used] for used in x.inputs]
            writer.addOperator(getattr(ts.Op, x.op), sources, [name], _attributes(x))
        return name

    for index, x in enumerate(inputs):
        names[x] = write(x, f"input_{index}")
        block.addInput(names[x])
    for x in walk(outputs):
        if x not in names:
            content = repr(x.attributes) if x.data is None else x.data.tobytes()
            key = (x.op, x.dtype, x.shape, content, *(names[used] for used in x.inputs))
            names[x] = written.get(key) or write(x, f"{x.op.lower()}_{len(written)}")
            written[key] = names[x]
    taken = set()
    for index, x in enumerate(outputs):
        name = names[x]
        if not x.inputs or name in taken:
            name = write(Tensor("IDENTITY", x.dtype, x.shape, [x]), f"output_{index}")
        taken.add(name)
        block.addOutput(name)
    return bytes(writer.serialize())


def _attributes(x: Tensor) -> Any:
    given = {key: _ENUMS[key][v] if key in _ENUMS else v for key, v in x.attributes.items()}
    if x.op in _WITH_NAN:
        given["nan_mode"] = getattr(ts.NanPropagationMode, given.get("nan_mode", "PROPAGATE"))
    if "CONV" in x.op:
        given["local_bound"] = False
    if x.op == "CLAMP":
        for end in ("min_val", "max_val"):
            given[end] = list(constant(given[end], x.dtype).data.tobytes())
    if x.op == "RESCALE":
        given |= {"input_unsigned": False, "output_unsigned": False}
        given["rounding_mode"] = ts.RoundingMode.SINGLE_ROUND
    attributes = ts.TosaSerializerAttribute()
    getattr(attributes, _ATTRIBUTES[x.op.lower().replace("_", "")])(**given)
    return attributes

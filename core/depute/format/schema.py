"""The tables of ExecuTorch's .pte (ET12) and .ptd (FT01) files, field for field in wire order.

core/runtime/loader/schema.hpp lists the same field positions for the C++ reader.
"""

from dataclasses import dataclass, field

from depute.format.flatbuffer import f64, i8, i32, i64, u8, u32, u64

# The dtypes that the runtime supports: name -> (ScalarType number, size in bytes).
DTYPES = {
    "uint8": (0, 1),
    "int8": (1, 1),
    "int16": (2, 2),
    "int32": (3, 4),
    "int64": (4, 8),
    "float16": (5, 2),
    "float32": (6, 4),
    "float64": (7, 8),
    "complex64": (9, 8),
    "bool": (11, 1),
    "bfloat16": (15, 2),
    "uint16": (27, 2),
}
DTYPE_NAMES = {number: name for name, (number, _) in DTYPES.items()}
MAX_RANK = 16
MAX_SIZE = 2**31 - 1
# The ids of the memory arenas. 0 is reserved, 1 holds a method's temporaries, and 2 holds the
# mutable buffers of all methods.
WORK_ARENA, STATE_ARENA = 1, 2


@dataclass
class Allocation:
    arena: u32
    offset_low: u32
    offset_high: u32


@dataclass
class TensorExtra:
    mutable_segment: u64 = 0
    name: str | None = None
    is_external: i8 = 0


@dataclass
class Tensor:
    """A constant has only `data`, a temporary only `allocation`, and a mutable buffer both."""

    dtype: i8
    storage_offset: i32
    sizes: list[i32]
    dim_order: list[u8]
    requires_grad: bool = False
    data: u32 = 0
    allocation: Allocation | None = None
    layout: i8 = 0
    # 0 means static sizes, and 1 means that `sizes` are upper bounds.
    dynamism: i8 = 0
    extra: TensorExtra | None = None


@dataclass
class Null:
    pass


@dataclass
class Int:
    value: i64


@dataclass
class Bool:
    value: bool


@dataclass
class Double:
    value: f64


@dataclass
class String:
    value: str


@dataclass
class IntList:
    """The items are indices into the plan's values, since an int may be computed at run time."""

    items: list[i64]


@dataclass
class DoubleList:
    items: list[f64]


@dataclass
class BoolList:
    items: list[bool]


@dataclass
class TensorList:
    items: list[i32]


class OptionalTensorList(TensorList):
    """An item of -1 stands for None."""


@dataclass
class Value:
    of: (
        Null
        | Int
        | Bool
        | Double
        | Tensor
        | String
        | IntList
        | DoubleList
        | BoolList
        | TensorList
        | OptionalTensorList
    )


@dataclass
class KernelCall:
    operator: i32
    args: list[i32]


@dataclass
class DelegateCall:
    delegate: i32
    args: list[i32]


@dataclass
class Move:
    source: i32
    target: i32


@dataclass
class JumpFalse:
    condition: i32
    destination: i32


@dataclass
class Free:
    value: i32


@dataclass
class Instruction:
    of: KernelCall | DelegateCall | Move | JumpFalse | Free


@dataclass
class Chain:
    inputs: list[i32]
    outputs: list[i32]
    instructions: list[Instruction]


@dataclass
class Operator:
    name: str
    overload: str


@dataclass
class BlobReference:
    in_segment: i8
    index: u32


@dataclass
class CompileSpec:
    key: str
    value: bytes


@dataclass
class Delegate:
    id: str
    blob: BlobReference
    compile_specs: list[CompileSpec]


@dataclass
class Containers:
    inputs: str = ""
    outputs: str = ""


@dataclass
class Plan:
    name: str
    containers: Containers | None
    values: list[Value]
    inputs: list[i32]
    outputs: list[i32]
    chains: list[Chain]
    operators: list[Operator]
    delegates: list[Delegate]
    arena_sizes: list[i64]


@dataclass
class InlineData:
    data: bytes


@dataclass
class Segment:
    offset: u64
    size: u64


@dataclass
class Offsets:
    """Where each tensor starts in a segment. Index 0 is reserved."""

    segment: u32
    offsets: list[u64]


@dataclass
class NamedData:
    key: str
    segment: u32


@dataclass
class Program:
    version: u32
    plans: list[Plan]
    inline_constants: list[InlineData] = field(default_factory=list)
    inline_blobs: list[InlineData] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    constants: Offsets | None = None
    mutable_data: list[Offsets] = field(default_factory=list)
    named_data: list[NamedData] = field(default_factory=list)


@dataclass
class TensorLayout:
    dtype: i8
    sizes: list[i32]
    dim_order: list[u8]


@dataclass
class NamedWeight:
    key: str
    segment: u32
    layout: TensorLayout | None = None


@dataclass
class Weights:
    version: u32
    segments: list[Segment]
    named_data: list[NamedWeight]

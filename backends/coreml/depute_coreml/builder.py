"""Collects one partition as a function in MIL, Core ML's intermediate language.

A tensor of rank 0 has the shape [1] here, because ExecuTorch's runtime passes it that way. A value
keeps the type that it was computed in, and is cast when an op needs another type.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from depute.graph import SymbolicSize, state_of
from depute.partitioners import Builder, Operand
from depute.plugins import CompileSpec, PreprocessResult, Unsupported, target_runtime
from depute_coreml import mil, package
from depute_coreml.sizes import Sizes, input_type

FP16, FP32, INT32, BOOL = np.float16, np.float32, np.int32, np.bool_
SIZES_KEY = "depute.sizes"

_FLOATS = (torch.float16, torch.float32)
_INTEGERS = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)
_NAMES = {FP16: "fp16", FP32: "fp32", INT32: "int32", BOOL: "bool"}
_NAMES |= {np.int8: "int8", np.uint8: "uint8"}
WIDE_INTEGERS = "Core ML's integers have 32 bits, so int64 works only as an index"


def dtype_of(var: Any) -> Any:
    return np.dtype(mil.types.nptype_from_builtin(var.dtype)).type


def check(operand: Operand) -> None:
    """Decline a tensor that Core ML cannot hold."""
    if operand.dtype not in (*_FLOATS, *_INTEGERS, torch.bool):
        raise Unsupported(f"Core ML has no {operand.dtype}")
    if operand.rank > mil.MAX_RANK:
        raise Unsupported(f"{operand} has rank {operand.rank}; Core ML's limit is {mil.MAX_RANK}")
    sizes = [size.symint for size in operand.shape if isinstance(size, SymbolicSize)]
    if 0 in operand.max_shape or free_unbacked_symbols(sizes):
        raise Unsupported(f"{operand} may be empty, and Core ML has no empty tensors")


def state_problem(node: Node, target: int, fp16: bool) -> str:
    """Return why this node's tensor cannot be kept between runs as Core ML state, or ""."""
    dtype, state = node.meta["val"].dtype, state_of(node)
    if why := mil.too_old("Core ML state", 18, target):
        return why
    if dtype != torch.float16 and not (fp16 and dtype == torch.float32):
        remedy = '; use precision="fp16"' if dtype == torch.float32 else ""
        return f"Core ML state is fp16, not {dtype}{remedy}"
    if state and target_runtime() == "executorch" and state.initial.any():
        return "ExecuTorch starts Core ML state at zero"
    return ""


class MilBuilder(Builder):
    dynamic_shapes = True

    def __init__(self, compile_specs: Sequence[CompileSpec]) -> None:
        super().__init__(compile_specs)
        self.target = int(mil.ct.target(int(self.compile_specs["min_deployment_target"])).name[3:])
        self.fp16 = self.compile_specs["model_compute_precision"] == b"float16"
        # The floating-point type in which the current op is computed.
        self.real: Any = FP32
        self.sizes = Sizes(self.emit)
        self._placeholders: dict[str, Any] = {}
        self._shapes: dict[str, Sequence[Any]] = {}
        self._symbols: dict[Any, Any] = {}
        self._states: dict[str, tuple[str, np.ndarray]] = {}
        self._outputs: list[Any] = []
        self._made: dict[Any, Any] = {}
        self._handles: dict[str, Any] = {}

    def needs(self, version: int, feature: str) -> None:
        if why := mil.too_old(feature, version, self.target):
            raise Unsupported(why)

    @functools.cached_property
    def _function(self) -> mil.Function:
        """The MIL function. It is created lazily at the first op, when all inputs are declared."""
        return mil.Function(self._placeholders, self.target)

    def emit(self, op: str, name: str = "", /, **inputs: Any) -> Any:
        """Add an op. Operands and Python floats among its inputs are converted by `get`."""
        for key, value in inputs.items():
            if isinstance(value, (Operand, float)):
                inputs[key] = self.get(value)
        name = name or f"{self.node.name}_{len(self._handles)}"
        self._handles[name] = self.node.meta.get("debug_handle")
        return self._function.add(op, name, inputs)

    def once(self, key: Any, make: Any) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def type_for(self, dtype: torch.dtype) -> Any:
        return self.real if dtype.is_floating_point else BOOL if dtype == torch.bool else INT32

    def get(self, x: Any, dtype: Any = None) -> Any:
        """Convert an Operand, a size or a number to a MIL value, of `dtype` if that is given."""
        if isinstance(x, SymbolicSize):
            return self.cast(self.sizes.compile(x), dtype or INT32)
        if not isinstance(x, Operand):
            return self._number(x, dtype or self.real)
        dtype = dtype or self.type_for(x.dtype)
        if x.constant is not None:
            return self.once((x.node, dtype), lambda: self.const(x.constant, dtype))
        if x.dtype == torch.int64:
            raise Unsupported(WIDE_INTEGERS)
        return self.cast(x.value, dtype)

    def _number(self, x: Any, dtype: Any) -> Any:
        if isinstance(x, complex) or (dtype is INT32 and not -(2**31) <= x < 2**31):
            raise Unsupported(f"Core ML has no type for the number {x}")
        with np.errstate(over="ignore"):
            return dtype(x)

    def indices(self, x: Operand) -> Any:
        """Return indices as int32. Narrowing is safe, since every valid index fits in int32."""
        if x.dtype not in (torch.int32, torch.int64):
            raise Unsupported(f"its indices are {x}; only int32 and int64 work")
        return self.get(x) if x.constant is not None else x.value

    def const(self, tensor: torch.Tensor, dtype: Any = None) -> Any:
        dtype = dtype or self.real
        if self.trial and tensor.is_floating_point() and tensor.numel() > 1024:
            return self.emit("const", val=np.zeros(tensor.shape, dtype))
        if dtype is INT32 and not torch.equal(tensor.int().long(), tensor.long()):
            raise Unsupported(WIDE_INTEGERS)
        converted = tensor.detach().to(getattr(torch, np.dtype(dtype).name))
        return self.emit("const", val=np.ascontiguousarray(converted.numpy()))

    def cast(self, var: Any, dtype: Any) -> Any:
        if mil.types.is_state(var.sym_type):
            var = self.once(var, functools.partial(self.emit, "read_state", input=var))
        if dtype_of(var) is dtype:
            return var
        if dtype is BOOL:
            make = functools.partial(self.emit, "not_equal", x=var, y=dtype_of(var)(0))
        else:
            make = functools.partial(self.emit, "cast", x=var, dtype=_NAMES[dtype])
        return self.once((var, dtype), make)

    def ints(self, sizes: Sequence[Any]) -> Any:
        if all(isinstance(size, int) for size in sizes):
            return list(sizes)
        return self.emit("concat", values=list(map(self.sizes.compile, sizes)), axis=0)

    def reshape(self, var: Any, shape: Sequence[Any]) -> Any:
        shape = tuple(shape) or (1,)
        if sum(not isinstance(size, int) for size in shape) == 1 and -1 not in shape:
            shape = tuple(size if isinstance(size, int) else -1 for size in shape)
        return var if var.shape == shape else self.emit("reshape", x=var, shape=self.ints(shape))

    def tile(self, var: Any, counts: Sequence[Any]) -> Any:
        if (missing := len(counts) - var.rank) > 0:
            var = self.emit("expand_dims", x=var, axes=list(range(missing)))
        return var if set(counts) <= {1} else self.emit("tile", x=var, reps=self.ints(counts))

    def broadcast(self, var: Any, old: Sequence[Any], new: Sequence[Any]) -> Any:
        old = (*(1,) * (len(new) - len(old)), *old)
        return self.tile(var, [n if size == 1 else 1 for size, n in zip(old, new, strict=True)])

    def _boundary(self, operand: Operand) -> Any:
        """Return the type that a tensor has as an input or an output of the Core ML model."""
        if operand.dtype == torch.int8:
            self._depute_only(f"ExecuTorch cannot pass {operand} to Core ML")
        if operand.dtype == torch.float16 and self.target >= 16:
            return FP16
        return INT32 if operand.dtype in _INTEGERS else FP32

    def _depute_only(self, problem: str) -> None:
        if target_runtime() == "executorch" and not self.trial:
            raise Unsupported(problem)

    def _declare(self, shape: Sequence[Any], dtype: Any) -> Any:
        name = f"input_{len(self._shapes)}"
        self._shapes[name] = shape = shape or (1,)
        for size in shape:
            if isinstance(size, SymbolicSize) and size not in self._symbols:
                self._symbols[size] = mil.new_symbol()
        self._placeholders[name] = mil.placeholder([self._symbols.get(n, n) for n in shape], dtype)
        self.sizes.add_tensor(var := self._placeholders[name].outputs[0], shape)
        return var

    def input(self, operand: Operand) -> Any:
        check(operand)
        return self._declare(operand.shape, self._boundary(operand))

    def number(self, size: SymbolicSize, index: int) -> None:
        self._depute_only(f"ExecuTorch cannot pass the size {size} to Core ML")
        if free_unbacked_symbols(getattr(size, "symint", 0)):
            raise Unsupported(f"its argument {size} depends on the data")
        var = self._declare((1,), INT32)
        if isinstance(size, SymbolicSize):
            self.sizes.known[size.expr] = var

    def constant(self, operand: Operand) -> Any:
        return self.get(operand)

    def state(self, operand: Operand) -> Any:
        assert operand.state
        if why := state_problem(operand.node, self.target, self.fp16):
            raise Unsupported(why)
        name, shape = f"state_{len(self._states)}", operand.shape or (1,)
        self._states[name] = operand.state.name, operand.state.initial.detach().half().numpy()
        self._placeholders[name] = mil.placeholder(shape, FP16, is_state=True)
        return self._placeholders[name].outputs[0]

    def write_state(self, buffer: Operand, new: Operand) -> None:
        self.emit("coreml_update_state", state=buffer.value, value=self.cast(new.value, FP16))

    def output(self, operand: Operand) -> None:
        dtype, name = self._boundary(operand), f"output_{len(self._outputs)}"
        if dtype_of(operand.value) is dtype:
            self._outputs.append(self.emit("identity", name, x=self.cast(operand.value, dtype)))
        else:
            var = self.cast(operand.value, dtype_of(operand.value))
            self._outputs.append(self.emit("cast", name, x=var, dtype=_NAMES[dtype]))

    def finish(self) -> PreprocessResult:
        if not self._outputs:
            raise Unsupported("a Core ML model must have an output")
        if not self._shapes:
            self.needs(18, "a model with no inputs")
        choices = json.loads(self.compile_specs.get(SIZES_KEY, b"[]"))
        inputs = [input_type(name, shape, choices) for name, shape in self._shapes.items()]
        spec, weights = self._function.serialize(self._outputs, inputs)
        (block,) = spec.mlProgram.functions["main"].block_specializations.values()
        names = (op.attributes["name"].immediateValue.tensor.strings for op in block.operations)
        handles = {i: self._handles.get(name.values[0]) for i, name in enumerate(names)}
        return PreprocessResult(
            package.write(spec, weights, self._states),
            debug_handle_map={i: [handle] for i, handle in handles.items() if handle is not None},
        )

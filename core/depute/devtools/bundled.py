"""Bundling test cases in a .pte file, and running them for `depute run --verify`."""

import io
import json
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from depute._outliers import outlier_threshold
from depute.errors import ExportError, LoadError
from depute.format import bundle, flatbuffer, pte, schema
from depute.runtime.nesting import Tree

# The default `atol`, as a fraction of an output's largest magnitude.
_DEFAULT_TOLERANCE = 1e-4


def add_test(
    file: pte.Pte,
    method: str,
    inputs: Any,
    expected: Any,
    rtol: float,
    atol: float | None,
    limits: Sequence[Sequence[tuple[Any, float, float]]] = (),
) -> None:
    """Add a test case to the file.

    `limits` has, for each output, a list of (reference, atol, noise). An output that fails against
    `expected` still passes if it is within `atol` of such a reference, or if its sum of squared
    errors from that reference is at most `noise`.
    """
    plan = next((plan for plan in file.plans if plan.name == method), None)
    if plan is None:
        raise ExportError(f"there is no method {method!r}, only {[p.name for p in file.plans]}")
    if not (rtol >= 0 and (atol is None or atol >= 0)):
        raise ExportError(f"rtol is {rtol} and atol is {atol}, but neither may be negative")
    methods = own.methods if (own := pte.read_metadata(file)) else ()
    call = json.loads(next((x.nesting for x in methods if x.name == method), "") or "{}")
    arguments = {"children": call.get("inputs", []), "keys": call.get("names", [])}
    given, wanted = _leaves(inputs, arguments), _leaves(expected, call.get("outputs"))
    for what, values, places in (("inputs", given, plan.inputs), ("outputs", wanted, plan.outputs)):
        if len(values) != len(places):
            raise ExportError(f"the test has {len(values)} {what}, but {method} has {len(places)}")
    given = [
        _as_input(_array(x), plan.values[place].of, f"input {i} of {method}")
        for i, (x, place) in enumerate(zip(given, plan.inputs, strict=True))
    ]
    wanted = [
        _as_output(_array(x), plan.values[place].of, f"output {i} of {method}")
        for i, (x, place) in enumerate(zip(wanted, plan.outputs, strict=True))
    ]
    outputs = [bundle.Item(_npy(x), *_tolerances(x, rtol, atol)) for x in wanted]
    for output, listed in zip(outputs, limits, strict=False):
        output.limits = [bundle.Limit(_npy(_array(x)), *bounds) for x, *bounds in listed]
    case = bundle.Case(method, [bundle.Item(_npy(x)) for x in given], outputs)
    tests = bundle.Bundle([*cases_of(file), case])
    file.named_data[bundle.KEY] = memoryview(flatbuffer.encode(tests, bundle.IDENTIFIER))


def _leaves(value: Any, tree: Tree) -> list[Any]:
    """Flatten a value. A dict's items take the order of their keys in `tree`, the method's own."""
    if not isinstance(value, (dict, list, tuple)):
        return [value]
    children, keys = (tree["children"], tree.get("keys", ())) if tree else ([], [])
    if isinstance(value, dict) and len(children) == 1 and set(keys) != set(value):
        return _leaves(value, children[0])  # the dict is the method's only argument
    items = list(value)
    if isinstance(value, dict):
        items = [value[key] for key in (keys if set(keys) == set(value) else value)]
    # The caller may have flattened a level, or wrapped a single value in a tuple.
    trees = children if len(children) == len(items) else [tree] * len(items)
    return [leaf for pair in zip(items, trees, strict=True) for leaf in _leaves(*pair)]


def _misfit(array: Any, declared: Any, name: str) -> ExportError:
    given = "no value" if array is None else f"{array.dtype}{list(array.shape)}"
    wanted = type(declared).__name__
    if isinstance(declared, schema.Tensor):
        wanted = f"{schema.DTYPE_NAMES[declared.dtype]}{declared.sizes}"
    return ExportError(f"the test has {given} for {name}, which is {wanted}")


def _as_input(array: Any, declared: Any, name: str) -> Any:
    fits = array is not None or isinstance(declared, (schema.Null, schema.String))
    if fits and isinstance(declared, schema.Tensor):
        dtype = schema.DTYPE_NAMES[declared.dtype].replace("bfloat16", "float32")
        size_fits = operator.le if declared.dynamism else operator.eq
        fits = (array.dtype.name, array.ndim) == (dtype, len(declared.sizes))
        fits = fits and all(map(size_fits, array.shape, declared.sizes))
    if not fits:
        raise _misfit(array, declared, name)
    return array


def _as_output(array: Any, declared: Any, name: str) -> Any:
    """Convert an expected value to float or integer, as its dtype decides how it is compared."""
    if (array is None) != isinstance(declared, (schema.Null, schema.String)):
        raise _misfit(array, declared, name)
    dtype = schema.DTYPE_NAMES[declared.dtype] if isinstance(declared, schema.Tensor) else ""
    is_float = isinstance(declared, schema.Double) or "float" in dtype or "complex" in dtype
    if array is None or is_float == (array.dtype.kind in "fc"):
        return array
    with np.errstate(invalid="ignore"):
        converted = array.real.astype(np.float64 if is_float else np.int64)
    if not np.array_equal(converted, array):
        raise _misfit(array, declared, name)
    return converted


def _array(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return None
    if hasattr(value, "detach"):
        value = value.detach().resolve_conj().resolve_neg()
        value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise ExportError(f"a test holds tensors and numbers, not a {type(value).__name__}")
    return array


def _tolerances(array: Any, rtol: float, atol: float | None) -> tuple[float, float]:
    """Return (rtol, atol), with the default for an `atol` of None."""
    if atol is not None or array is None or array.dtype.kind not in "fc":
        return rtol, atol or 0.0
    # A tolerance that is scaled to an outlier, such as a mask of -1e9, would pass any other value.
    # So outliers get a relative tolerance instead.
    magnitudes = np.abs(array[np.isfinite(array)])
    peak = float(magnitudes[magnitudes < outlier_threshold(magnitudes)].max(initial=0))
    if peak == magnitudes.max(initial=0):
        return rtol, _DEFAULT_TOLERANCE * peak
    return max(rtol, _DEFAULT_TOLERANCE), _DEFAULT_TOLERANCE * max(peak, 1)


def _npy(array: Any) -> bytes:
    file = io.BytesIO()
    if array is not None:
        np.save(file, np.array(array, order="C"))
    return file.getvalue()


def cases_of(file: pte.Pte) -> list[bundle.Case]:
    data = file.named_data.get(bundle.KEY)
    try:
        if data is not None and data[4:8] != bundle.IDENTIFIER:
            raise ValueError
        return [] if data is None else flatbuffer.decode(bundle.Bundle, data).cases
    except ValueError as error:
        raise _damaged() from error


def _damaged() -> LoadError:
    return LoadError("the bundled tests are damaged, or from a newer depute")


def _read(item: bundle.Item | bundle.Limit) -> Any:
    try:
        array = np.lib.format.read_array(io.BytesIO(item.npy), allow_pickle=False)
    except Exception as error:
        raise _damaged() from error
    if array.dtype.kind not in "biufc":
        raise _damaged()
    return array


def inputs_of(case: bundle.Case, module: Any) -> list[Any]:
    expected = module.meta(case.method).inputs
    if len(expected) != len(case.inputs):
        raise _damaged()
    return list(map(_input, case.inputs, expected))


def _input(item: bundle.Item, meta: Any) -> Any:
    if meta.dtype is None and (meta.value is None or isinstance(meta.value, str)):
        return meta.value
    array = _read(item)
    return array.item() if meta.dtype is None and not array.ndim else array


def first_inputs(module: Any, method: str) -> list[Any] | None:
    """Return the inputs of the method's first bundled test, or None if it has no test."""
    cases = cases_of(pte.parse(module._native.file()))
    return next((inputs_of(case, module) for case in cases if case.method == method), None)


def verify(module: Any, rtol: float | None, atol: float | None) -> list[str]:
    """Run the tests on a freshly loaded module. Return each one's mismatch, or "" if it passed."""
    cases = cases_of(pte.parse(module._native.file()))
    if not cases:
        raise LoadError("the file has no tests. Add some with Program.with_test")
    problems = []
    for case in cases:
        outputs = module.run(*inputs_of(case, module), method=case.method)
        if len(outputs) != len(case.outputs):
            raise _damaged()
        found = (_mismatch(*pair, rtol, atol) for pair in zip(outputs, case.outputs, strict=True))
        problems.append(next((f"output {i}: {text}" for i, text in enumerate(found) if text), ""))
    return problems


def _mismatch(output: Any, item: bundle.Item, rtol: float | None, atol: float | None) -> str:
    if output is None or isinstance(output, str):
        return ""
    got, want = np.asarray(output), _read(item)
    if got.shape != want.shape:
        return f"its shape is {list(got.shape)}, but {list(want.shape)} was expected"
    got, want = got.ravel(), want.ravel()
    close = got == want
    if want.dtype.kind in "fc":
        rtol = item.relative if rtol is None else rtol
        atol = item.absolute if atol is None else atol
        wide = want.astype(np.promote_types(want.dtype, np.float64))
        close = np.isclose(got, wide, rtol, atol, equal_nan=True)
    if close.all() or any(_is_within(got, limit) for limit in item.limits):
        return ""
    index = int(close.argmin())
    return f"element {index} is {got[index]}, but {want[index]} was expected"


def _is_within(got: Any, limit: bundle.Limit) -> bool:
    reference = _read(limit).ravel()
    if reference.shape != got.shape:
        raise _damaged()
    differ = (got != reference) & ~((got != got) & (reference != reference))
    errors = np.abs(got[differ].astype(complex) - reference[differ])
    # Two different 64-bit integers can convert to the same double, so count an error of at least 1.
    errors = errors if got.dtype.kind in "fc" else np.maximum(errors, 1)
    return bool((errors <= limit.absolute).all() or np.square(errors).sum() <= limit.noise)

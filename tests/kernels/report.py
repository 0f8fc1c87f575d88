"""docs/operators.md, from the outcomes of the OpInfo sweep."""

import re
import textwrap
from collections import Counter, defaultdict

import torch

from tests.kernels.opinfo import OP_NAME, TOLERANCE
from tests.kernels.sweep import CONFIGURATIONS, DTYPES, is_counted

INTRODUCTION = """\
# Operators

`python -m tests.kernels.sweep --docs` generates this page, with PyTorch {torch}.

Every operator tagged Core ATen runs, by a portable kernel or a decomposition, and the runtime has
every `aten::` kernel of ExecuTorch's registry. Export refuses any other that it cannot run with an
`ExportError` that names it.

## Behaviour

| Topic | What holds |
|---|---|
| Dtypes | bool, int8, int16, int32, int64, uint8, uint16, fp16, bf16, fp32 and fp64. Halves are computed in fp32. |
| complex64 | FFTs, arithmetic, `abs`, `angle`, `conj`, `exp`, `log`, `sqrt`, `polar`, sums, data movement and indexing. There is no complex128, so no FFT of fp64. |
| As in PyTorch | Broadcasting, type promotion, empty and 0-d tensors, NaN and infinity. Integers wrap. |
| Exceptions | Attention skips masked keys, so a NaN in one does not reach the result. An infinity may give NaN in one engine and not the other in group norm's returned mean, in a linear resize to the same size, and as a convolution weight over padding. |
| Errors at run time | An index out of range, and integer division by zero. |
| Sums | Accumulated in fp64, in an order that does not depend on the number of threads. |
| Ties | As in PyTorch, `topk`, `kthvalue`, `mode` and a `sort` without `stable=True` may give the index of any equal element. |
| Random numbers | PyTorch's distributions, from the module's own seeded stream: the numbers are not PyTorch's. |
| `empty` | Gives zeros. |

## The sweep

The sweep takes each entry of PyTorch's OpInfo database (`op_db`) in fp32 and int64, where the entry
supports them on the CPU. It exports up to {samples} samples, spread evenly over the entry's, with every
tensor as an input. It runs them with `partitioners=[]` and `["xnnpack"]`, and compares with eager
PyTorch. Dtypes, shapes, integers, NaNs and infinities must be equal, and floats within {tolerance:g} of
the largest output. Random and uninitialized results are compared in dtype and shape only, and
the indices of `kthvalue` by the elements that they point at. A sample with no tensor input is
computed at export, so direct tests with dynamic sizes check the kernels that create tensors.

An entry passes if all its samples that `torch.export` accepts do. The totals leave out matrix
factorizations and solvers, `special.*` and sparse ops, which must also pass or be refused. CI runs a
seeded slice of the sweep, and `make test-all` the whole.

| Dtype | Partitioners | Accepted by `torch.export` | Samples | Passed | Refused | Wrong, failed or crashed |
|---|---|--:|--:|--:|--:|--:|"""  # noqa: E501


def _totals(results, dtype, configuration):
    outcomes = [
        by_dtype[dtype][configuration]
        for name, by_dtype in results.items()
        if dtype in by_dtype and is_counted(name)
    ]
    counts = Counter(outcome for outcome, _, _ in outcomes)
    accepted, passed = len(outcomes) - counts["uncaptured"], counts["passed"]
    return (
        f"| {dtype} | {configuration} | {accepted} | {sum(count for *_, count in outcomes)} "
        f"| {passed} ({passed / accepted:.1%}) | {counts['refused']} "
        f"| {accepted - passed - counts['refused']} |"
    )


def _names(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 100)


def markdown(results, samples):
    version = torch.__version__.split("+")[0]
    lines = [INTRODUCTION.format(torch=version, samples=samples, tolerance=TOLERANCE)]
    lines += [_totals(results, dtype, key) for dtype in DTYPES for key in CONFIGURATIONS]

    groups, rows = defaultdict(list), []
    for name, by_dtype in sorted(results.items()):
        found = [outcome for by_key in by_dtype.values() for outcome in by_key.values()]
        faults = [outcome for outcome in found if outcome[0] not in ("passed", "uncaptured")]
        if faults and (is_counted(name) or any(kind != "refused" for kind, *_ in faults)):
            kind, reason, _ = faults[0]
            op = re.search(OP_NAME, reason)
            rows.append(f"| `{name}` | {kind} | {f'`{op[0]}`' if op else ''} |")
        else:
            passed = any(kind == "passed" for kind, *_ in found)
            groups["refused" if faults else "passed" if passed else "uncaptured"].append(name)

    lines += ["", "## Entries that do not pass", "", "| Entry | Outcome | Operator |"]
    lines += ["|---|---|---|", *rows]
    lines += ["", "Refused, of those that the totals leave out:", "", _names(groups["refused"])]
    lines += ["", "Not accepted by `torch.export`:", "", _names(groups["uncaptured"])]
    lines += ["", "## Entries that pass", "", _names(groups["passed"]), ""]
    return "\n".join(lines)

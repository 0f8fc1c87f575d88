"""Every dtype, type promotion, NaN and infinity, against eager PyTorch."""

import itertools

import pytest
import torch

from tests.kernels.direct import assert_agree, defined, expressions, loaded
from tests.kernels.opinfo import mismatch

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint16]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
DTYPES = [torch.bool, *INTEGERS, *FLOATS, torch.complex64]

ELEMENTWISE = expressions(
    "x, y",
    """
    x + y; x - y; x * y; x / y; torch.add(x, y, alpha=3); 2 - x; x * 0.1; x + 0.1; x / 3; -x
    x**2; x**3; x**0.5; x.abs(); x.sqrt(); x.log(); x.sin(); x.reciprocal(); x.angle()
    x == y; x != y; x.isnan(); x.isinf(); x.logical_and(y); x.logical_xor(y); x.logical_not()
    torch.where(x == y, x, y)
    """,
)
ORDERED = expressions(
    "x, y",
    """
    x // y; x % y; x.fmod(y); x.div(y, rounding_mode='trunc'); x // 3; x % -3; x.rsqrt(); x.sign()
    x < y; x >= y; x > 0.1; x <= 300; x.maximum(y); x.minimum(y); x.fmax(y); x.clamp(1, 4)
    x.clamp(min=y); x.clamp(2.5, 1.5); x.relu(); F.hardtanh(x, 0, 6); F.leaky_relu(x); F.elu(x)
    F.hardswish(x); F.softplus(x); x.floor(); x.ceil(); x.round(); x.trunc(); x.atan2(y)
    x.copysign(y); x.signbit(); x.nextafter(y); x.log1p(); x.expm1(); x.logit(); x.nan_to_num()
    x & y; x | y; x ^ y; ~x; x << y; x >> y; x.gcd(y); x.amax(0); x.amin(); x.max(1); x.min(0)
    x.argmax(); x.argmin(1); x.cummax(1); x.cummin(0); x.sort(stable=True); x.topk(2).values
    x.sort(dim=0, descending=True, stable=True); x.median(1); x.nanmedian(); x.kthvalue(2).values
    x.var(1); x.logsumexp(1); x.logcumsumexp(1); torch.isin(x, y[1:3]); torch.bucketize(x, y[0, :1])
    """,
)
MOVES = expressions(
    "x, y",
    """
    x.t().contiguous(); torch.cat([x, y], 1); torch.stack([x, y], -1); x[1:, ::2]; x.flip(0, 1)
    x.roll(2, 1); x.repeat(2, 3); x.tril(); F.pad(x, (1, 2), value=1); F.pad(x, (2, 1), 'reflect')
    x.sum(0); x.sum(); x.mean(1); x[:2, :2].prod(0); x.cumsum(1); x.any(0); x.all(); x.nonzero()
    torch.full_like(x, 1); x.masked_fill(x == y, 1); x[x != y]; x.masked_scatter(x != y, y)
    x[torch.tensor([2, -1, 0])]; x.gather(1, torch.tensor([[1, 0], [2, 2]]))
    x.index_put((torch.tensor([1, 1]),), y[:2], True); x.index_copy(0, torch.tensor([2]), y[:1])
    x.scatter_add(0, torch.tensor([[1, 0], [1, 2]]), y)
    """,
)


def numbers(dtype):
    """The second has no zero, so that it can divide."""
    torch.manual_seed(0)
    x, y = 5 * torch.randn(2, 5, 7, dtype=torch.promote_types(dtype, torch.float32))
    y = y + 1.5 * y.sgn()
    if dtype == torch.bool:
        return x > 0, y > 0
    if not dtype.is_signed:
        x, y = x.abs(), y.abs()
    return x.to(dtype), y.to(dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_dtype(dtype):
    inputs = numbers(dtype)
    table = ELEMENTWISE | MOVES | ({} if dtype.is_complex else ORDERED)
    targets = [to for to in DTYPES if to.is_signed or to == torch.bool]
    table |= {f"to {to}": lambda x, y, to=to: x.to(to) for to in targets}
    assert_agree(defined(table, inputs), inputs)


def test_nan_and_infinity():
    special = torch.tensor([-torch.inf, -2.5, -1, -0.0, 0, 0.5, 1, 3, torch.inf, torch.nan])
    x, y = (grid.contiguous() for grid in torch.meshgrid(special, special, indexing="ij"))
    others = expressions(
        "x, y",
        """
        x**y; x.hypot(y); x.xlogy(y); x.igamma(y); x.acos(); x.acosh(); x.asinh(); x.atanh()
        x.cosh(); x.digamma(); x.erfinv(); x.erfc(); x.lgamma(); x.log2(); x.frac(); x.sinc()
        x.tan()
        """,
    )
    table = ELEMENTWISE | ORDERED | MOVES | others
    assert_agree(defined(table, (x, y)), (x, y), (y, x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_half_converts_exactly(dtype):
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    floats = halves.float()
    # Ties, and their neighbours on both sides.
    ties = floats[:-1] / 2 + floats[1:] / 2
    floats = torch.cat([floats, ties, ties.nextafter(2 * ties), ties.nextafter(ties / 2)])
    # By way of float64 too, which no processor does in one instruction.
    casts = [
        lambda h, f: (h.float(), h.double()),
        lambda h, f: (f.to(dtype), f.double().to(dtype)),
    ]
    wanted = [result for cast in casts for result in cast(halves, floats)]
    results = loaded(casts, (halves, floats)).run(halves, floats)
    for actual, expected in zip(results, wanted, strict=True):
        assert not mismatch(actual, expected, tolerance=0)


def test_extreme_integers():
    info = torch.iinfo(torch.int64)
    x = torch.tensor([info.min + 1, info.max, 2**53 + 1, -(2**53) - 1, -7, 7]).view(-1, 1)
    y = torch.tensor([-1, 1, 2, -3, 63, 64, 2**53])
    table = expressions(
        "x, y",
        """
        x + y; x * y; x // y; x % y; x.fmod(y); x > y; x << y; x >> y; x**y; x.abs(); x.sum()
        x.sort(0); x.max(); x.int(); x.clamp(max=2**53); x + (2**53 + 1); (x - 1) % y
        """,
    )
    assert_agree(table, (x, y))


def test_promotion():
    dtypes = [dtype for dtype in DTYPES if dtype not in (torch.uint16, torch.complex64)]
    # Values that the narrower dtypes cannot tell apart.
    values = torch.tensor([1, 2049, 2048, 257, 100.1], dtype=torch.float64)
    vectors = [(values if d.is_floating_point else values.long()).to(d) for d in dtypes]
    table = {}
    for (i, a), (j, b) in itertools.permutations(enumerate(dtypes), 2):
        table[f"{a} + {b}"] = lambda *v, i=i, j=j: v[i] + v[j]
        table[f"{a} == {b}"] = lambda *v, i=i, j=j: v[i] == v[j]
        table[f"{a} < 0-d {b}"] = lambda *v, i=i, j=j: v[i] < v[j][1]
    for (i, a), number in itertools.product(enumerate(dtypes), (True, 100, 100.1)):
        table[f"{a} * {number}"] = lambda *v, i=i, number=number: v[i] * number
        table[f"{a} == {number}"] = lambda *v, i=i, number=number: v[i] == number
        table[f"0-d {a} >= {number}"] = lambda *v, i=i, number=number: v[i][4] >= number
    assert_agree(table, tuple(vectors))

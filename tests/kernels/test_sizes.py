"""Sizes that reach the kernels' tiles, blocks and threads, and sizes that change between runs."""

import itertools

import pytest
import torch
from torch.export import Dim

from tests.kernels.direct import assert_agree, expressions, loaded


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.uint8], ids=str)
def test_every_permutation(dtype):
    x = (200 * torch.rand(3, 37, 70, 21)).to(dtype)
    orders = itertools.permutations(range(4))
    assert_agree({str(o): lambda x, o=o: x.permute(o).contiguous() for o in orders}, (x,))


def test_every_broadcast_and_reduction():
    x = torch.randn(5, 67, 3, 130)
    table = {}
    for kept in itertools.product((False, True), repeat=4):
        part = tuple(slice(None) if keep else slice(1) for keep in kept)
        dims = [dim for dim, keep in enumerate(kept) if not keep]
        table[f"broadcast {kept}"] = lambda x, p=part: (x[p].half() - x, x[p] * x[:, :1])
        table[f"reduce {dims}"] = lambda x, d=dims: (x.sum(d), x.amax(d, True), x.var(d))
    assert_agree(table, (x,))


def test_large_tensors():
    table = expressions(
        "x, i",
        """
        x.argmax(); x.max(0); x.min(2); x.cumsum(0); x.cumsum(2); x.cummax(1); x.sort(1); x.topk(2)
        x.topk(40); x.relu().topk(200)
        x.round().sort(); x.long().flatten().sort()
        x.flatten().sort(stable=True); x.median(); x.norm(dim=1)
        x[:, i]; x[i % 3, :, i]; x.index_select(2, i); x.index_add(1, i, x[:, :50], alpha=2)
        x[x > 1]; (x > 1).nonzero(); torch.cat([x, x.half()], 2); x.roll((1, -7), (0, 2)); x.triu(3)
        F.pad(x, (5, -3, 2, 9), 'replicate'); F.pixel_unshuffle(x, 5); x.unfold(2, 9, 4); F.glu(x)
        torch.cdist(x[0], x[1:], 1); F.pdist(x[0]); x.round().unique(return_inverse=True)
        x[0, :, :2].round().unique(dim=0, return_counts=True); x.histc(7)
        torch.searchsorted(x[0, 0].sort().values, x); x.to(torch.bfloat16)
        """,
    )
    x = torch.randperm(3 * 125 * 270).view(3, 125, 270) / 2**14 - 3
    assert_agree(table, (x, torch.randint(125, (50,))))


def test_elementwise_ops_on_more_than_the_cache_holds():
    table = expressions(
        "x",
        """
        x + 1; x * x[0]; x - x[:, :1]; x > x[0].double(); x.half() + x.half()
        torch.where(x > 0, x.long(), 3); x[:, :3].repeat(350, 1) * x[0, :3]
        """,
    )
    assert_agree(table, (9 * torch.randn(1003, 1051),))


def test_bincount():
    def bincount(i, weights=None):
        counts = i.bincount(weights, minlength=3)
        torch._check(counts.shape[0] <= 20)
        return counts

    runs = [(torch.randint(high, (50,)), torch.randn(50)) for high in (9, 20, 1)]
    assert_agree({"weighted": bincount, "plain": lambda i, _: bincount(i)}, *runs)


def test_long_sums_lose_nothing():
    x = 1000 + torch.rand(2**22)
    functions = expressions("x", "x.sum(); x.mean(); x.var(); x.view(-1, 2).sum(0); x.cumsum(0)")
    for actual, f in zip(loaded(functions.values(), (x,)).run(x), functions.values(), strict=True):
        torch.testing.assert_close(
            torch.as_tensor(actual), f(x.double()).float(), rtol=2e-7, atol=0
        )


def test_dynamic_and_empty_sizes():
    table = expressions(
        "x",
        """
        x * x[:, :1]; x.sum(0); x.amax(1); x.t() + 1; torch.cat([x, x]); x.flip(0); x.cumsum(0)
        x.sort(0); torch.arange(x.shape[0]); torch.arange(1, x.shape[0] + 2, 0.5); x.repeat(2, 1)
        torch.zeros_like(x); x.new_ones(x.shape[0]); x.new_full((x.shape[0], 2), 3); x.any(0)
        x[x > 0]; x.roll(1, 0); F.pad(x, (0, 0, 1, 2)); x.tril(); torch.eye(x.shape[0])
        """,
    )
    runs = [(torch.randn(rows, 3),) for rows in (4, 9, 1, 0, 5)]
    assert_agree(table, *runs, dynamic_shapes=[{0: Dim("rows", min=0, max=9)}])


def test_fft_of_every_kind_of_length():
    table = expressions(
        "x",
        """
        torch.fft.rfft(x); torch.fft.ifft(torch.fft.fft(x, norm='ortho') * 2)
        torch.fft.irfft(torch.complex(x, x.flip(0))); torch.fft.fft2(x)
        """,
    )
    # A prime that large would not finish if it took quadratic time.
    lengths = [12, *range(2, 64), 400, 1024, 2 * 509, 23 * 19, 262147]
    runs = [(torch.randn(2, length),) for length in lengths]
    assert_agree(table, *runs, dynamic_shapes=[{1: Dim("points", min=2, max=262147)}])


def test_a_spectrogram_and_rotary_embeddings():
    table = expressions(
        "x",
        """
        torch.stft(x, 40, 16, window=torch.hann_window(40), return_complex=True).abs() ** 2
        torch.view_as_real(torch.view_as_complex(x.view(3, -1, 2)) * torch.polar(x[0, :100], x[1, :100]))
        (torch.fft.rfft(x) * torch.exp(1j * x[:, :101])).angle(); torch.fft.rfft(x).conj().imag + 1
        """,  # noqa: E501
    )
    assert_agree(table, (torch.randn(3, 200),))

"""Random ops have PyTorch's distributions, though not its numbers."""

import torch

from tests.kernels.direct import expressions, loaded

COUNT = 20000

DRAWS = expressions(
    "x",
    """
    torch.rand_like(x); torch.rand_like(x, dtype=torch.bfloat16); torch.randn_like(x)
    torch.randint(-3, 4, x.shape); torch.randint_like(x, 5); torch.randperm(len(x))[:5000]
    x.clone().uniform_(-2, 5); x.clone().normal_(3, 2); torch.normal(x, 2 * x); torch.bernoulli(x)
    x.clone().bernoulli_(0.8); x.clone().exponential_(2); x.clone().geometric_(0.2)
    x.clone().log_normal_(0, 0.5); x.clone().cauchy_(1, 2); F.dropout(x, 0.25)
    F.rrelu(-x, training=True); torch.multinomial(x[:5] * torch.arange(5), len(x), True)
    torch.multinomial(x[:, None] * torch.arange(5), 3)[:, 2]
    """,
)


def distance(a, b):
    """Kolmogorov and Smirnov's: the largest gap between two empirical distributions."""
    a, b = (x.float().round(decimals=4).sort().values for x in (a, b))
    points = torch.cat([a, b])
    below_a, below_b = (torch.searchsorted(x, points, right=True) / len(x) for x in (a, b))
    return (below_a - below_b).abs().max()


def test_distributions():
    torch.manual_seed(0)
    x = torch.full((COUNT,), 0.3)
    module = loaded([lambda x, draw=draw: draw(x).float() for draw in DRAWS.values()], (x,))
    for (name, draw), first, second in zip(
        DRAWS.items(), module.run(x), module.run(x), strict=True
    ):
        # Equal distributions pass this but for one time in 10,000.
        assert distance(torch.as_tensor(first), draw(x)) < 2.23 * (2 / len(first)) ** 0.5, name
        assert (first != second).any(), name


def test_bounds_and_permutations():
    x = torch.zeros(COUNT)
    table = expressions(
        "x",
        """
        torch.rand_like(x, dtype=torch.float16); torch.randperm(len(x))
        torch.multinomial(x[:50] + 1, 50); torch.randn_like(x) - torch.randn_like(x)
        """,
    )
    uniform, permutation, drawn, difference = loaded(table.values(), (x,)).run(x)
    assert uniform.min() >= 0 and uniform.max() < 1
    assert sorted(permutation) == list(range(COUNT))
    assert sorted(drawn) == list(range(50))
    assert abs(difference.var() - 2) < 0.1

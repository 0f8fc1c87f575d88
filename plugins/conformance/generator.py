"""Generates a random graph from a seed.

Each candidate statement is run in PyTorch on sample inputs, and kept only if its result is of
moderate size and spread. A graph thus never amplifies rounding errors enough to blame a correct
backend, and its outputs have enough elements for their noise to be measured.
"""

import contextlib
import math
import random
import re
from typing import Any

import torch

from depute.plugins.conformance.cases import MAKERS, Case
from depute.plugins.conformance.graphs import Graph, Statement, names_in

_STATEMENTS = (6, 16)
_ELEMENTS = (256, 12_000)
_SHAPES = (
    *((1, 8, 20, 20), (1, 3, 17, 13), (2, 4, 12, 8), (1, 16, 7, 7), (1, 4, 16, 16)),
    *((1, 12, 32), (2, 9, 16), (1, 20, 64), (8, 48)),
)
_SCALARS = ("2.0", "5.0", "0.5", "0.25", "-2.0", "-0.5", "1.0", "3")
# The values that real models add to attention scores to mask out padding.
_MASK_VALUES = ("-torch.inf", "-10000.0", "-1e9", "torch.finfo(torch.float32).min")

# Groups of statement templates, each with the relative chance that it is drawn. $x is an earlier
# value, and $y another of the same shape. `_Generator.fill` defines the other fields.
_TEMPLATES = {
    "$x * $c | $x + $c | $x - $c | $c - $x | $x / $c | $x * $c + $y * $c": 5,
    "$x + $y | $x - $y | $x * $y | torch.maximum($x, $y) | torch.minimum($x, $y)": 5,
    "$x + $vector | $x * $vector | $vector - $x | $x * $vector + $vector": 3,
    "$x.relu() | F.relu6($x) | $x.clamp(-1, 1.5) | F.leaky_relu($x, 0.1) | $x.abs() | -$x": 3,
    "$x.sigmoid() | $x.tanh() | F.gelu($x) | F.silu($x) | F.hardswish($x) | F.hardsigmoid($x)"
    ' | F.gelu($x, approximate="tanh")': 3,
    "F.linear($x, $matrix) | F.linear($x, $square, $vector) | F.linear($x, $square).relu()": 4,
    "$conv($x) | $conv($x).relu() | F.batch_norm($conv($x), $statistics)": 4,
    "F.avg_pool2d($x, $window) | F.max_pool2d($x, $window) | F.interpolate($x, scale_factor=2)"
    ' | F.interpolate($x, scale_factor=2, mode="bilinear")': 3,
    "$x - $x.mean($dim, keepdim=True) | $x * $y.mean($dim, keepdim=True).sigmoid()"
    " | $x - $x.amax($dim, keepdim=True) | $x + $y.sum($dim, keepdim=True) * 0.25": 2,
    "$x.transpose(-1, $dim) | $x.flatten(0, 1) | $x.flatten(-2) | $x.unflatten(-1, (2, -1))"
    " | $x[..., 1:] | $x[:, ::2] | $x.chunk(2, $dim)[-1] | F.pad($x, (1, 2)) | $x.flip($dim)": 4,
    "torch.cat([$x, $y], $dim) | torch.cat([$x * $c, $y, $x], $dim)": 2,
    "$x.softmax($dim) | $norm($x) | $x @ $y.transpose(-1, -2) * 0.125": 3,
    "F.scaled_dot_product_attention($x, $y, $y, $keys) | $x.masked_fill(~$keep, 0)"
    " | F.scaled_dot_product_attention($y, $x, $y, $additive) | $x * $keep"
    " | $x.masked_fill(~$keep, $masked).softmax(-1)"
    " | ($x + (1 - $keep.float()) * -10000.0).softmax(-1)": 3,
}


class _Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.names: dict[str, Any] = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
        exec("\n".join(MAKERS.values()), self.names)
        self.tensors: dict[str, str] = {}
        self.statements: list[Statement] = []
        shape = ", ".join(map(str, self.random.choice(_SHAPES)))
        self.values = [self.tensor("x", f"f({shape})", 0) for _ in range(self.random.randint(1, 2))]

    def tensor(self, prefix: str, code: str, sharing: float = 0.5) -> str:
        """Add the tensor that `code` makes, and return its name.

        With probability `sharing`, reuse an earlier tensor made by the same code, if there is one.
        """
        alike = [name for name, other in self.tensors.items() if other == code]
        if alike and self.random.random() < sharing:
            return self.random.choice(alike)
        name = f"{prefix}{len(self.tensors)}"
        self.names[name], self.tensors[name] = eval(code, self.names), code
        return name

    def fill(self, field: str, x: str, y: str) -> str:
        """Return the code for one field of a template."""
        choice, shape = self.random.choice, self.names[x].shape
        width, channels = shape[-1], shape[1]
        match field:
            case "x" | "y":
                return x if field == "x" else y
            case "c":
                return choice(_SCALARS)
            case "masked":
                return choice(_MASK_VALUES)
            case "dim":
                return str(self.random.randrange(1, len(shape)))
            case "window":
                return choice(("2", "3, 1, 1", "3, 2, 1", "3, padding=1", "4", "5, 1, 2"))
            case "vector":
                # Include multiples of a ramp and of all ones. They test weights that quantize to
                # equal integers but have different scales.
                kinds = f"f({width})", f"torch.linspace(0, 1, {width})", f"torch.ones({width})"
                return self.tensor("V", f"{choice(kinds)} * {choice(_SCALARS[:3])}")
            case "matrix" | "square":
                rows = width if field == "square" else choice((8, 16, 33))
                return self.tensor("W", f"f({rows}, {width}) / {math.isqrt(width)}")
            case "norm":
                if self.names[x].std(-1).min() < 0.1 * self.names[x].abs().mean():
                    raise ValueError("a row is almost constant")
                return self.tensor("N", f"nn.{choice(('LayerNorm', 'RMSNorm'))}({width}, 1e-5)")
            case "conv":
                same = f"{channels}, {channels}, 3, 1, 1"
                settings = (same, f"{same}, groups={channels}", f"{channels}, {channels}, 1")
                others = (f"{channels}, 8, 3, 2, 1", f"{channels}, 5, 3", f"{channels}, 16, 1")
                kind = f"nn.Conv{len(shape) - 2}d"
                return self.tensor("C", f"{kind}({choice(settings + others)})")
            case "statistics":
                return ", ".join(self.tensor("S", f"{maker}({channels})") for maker in "fppf")
        # What remains are the masks, which hide the padding at the end of each sample.
        length = width if field == "keep" else shape[-2]
        mask = f"padded({', '.join(map(str, (shape[0], *[1] * (len(shape) - 2), length)))})"
        if field == "additive":
            mask = f"torch.where({mask}, 0.0, {choice(_MASK_VALUES)})"
        return self.tensor("m", mask, 0.9)

    def try_statement(self) -> None:
        (group,) = self.random.choices(list(_TEMPLATES), list(_TEMPLATES.values()))
        x = self.random.choice(self.values[-self.random.choice((1, 1, 3, 100)) :])
        shape = self.names[x].shape
        y = self.random.choice([name for name in self.values if self.names[name].shape == shape])
        template = self.random.choice(group.split(" | "))
        expression = re.sub(r"\$(\w+)", lambda found: self.fill(found[1], x, y), template)
        if x == y and "$y * $c" in template and expression.count("-") == 1:
            raise ValueError("its terms' rounding errors cancel only if one backend computes both")
        result = eval(expression, self.names)
        is_moderate = _ELEMENTS[0] <= result.numel() <= _ELEMENTS[1] and 2 <= result.dim() <= 4
        has_spread = result.std() > max(0.02, 0.05 * result.abs().max())
        if is_moderate and has_spread and result.abs().max() < 60:
            name = f"t{len(self.statements)}"
            self.names[name] = result
            self.values.append(name)
            self.statements.append(Statement(name, expression, tuple(result.shape)))


@torch.no_grad()
def generate(seed: int, template: Case) -> Graph:
    torch.manual_seed(seed)
    generator = _Generator(seed)
    count = generator.random.randint(*_STATEMENTS)
    while len(generator.statements) < count:
        # A template that does not fit the value's shape is skipped.
        with contextlib.suppress(RuntimeError, ValueError, IndexError, AttributeError):
            generator.try_statement()
    used = {name for statement in generator.statements for name in names_in(statement.expression)}
    # The outputs are the values that nothing reads, and one more that may also have readers.
    extra = generator.random.choice(generator.statements).name
    outputs = tuple(s.name for s in generator.statements if s.name not in used or s.name == extra)
    return Graph(template, generator.tensors, tuple(generator.statements), outputs).pruned()

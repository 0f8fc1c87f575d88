"""Chooses the conformance cases for one backend.

They are the op and model cases, random graphs, and a sample of cases for each variant. A variant is
another chip or precision that the backend supports.
"""

import dataclasses
import fnmatch
import itertools
import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from depute.errors import InputError
from depute.plugins.conformance.cases import Case, all_cases

# Chips differ most in how they treat extreme values, so every variant runs the cases with masks.
_HAS_MASK = re.compile(r"mask|padded|torch.inf")
# Each variant also runs one in this many of the other op cases.
_SAMPLING = 25


@dataclass(frozen=True)
class Survey:
    """What the worker process finds out about a backend."""

    # The description of each contract rule, by name.
    rules: Mapping[str, str]
    schemes: Sequence[str]
    variants: Sequence[str]


def cases_for(survey: Survey, graphs: int, variant: str, samples: bool) -> dict[str, Case]:
    """Return the cases by name. A random graph is only a template, with no body yet.

    The cases run on `variant`. With `samples`, some also run on each of the other variants.
    """
    others = survey.variants if samples else ()
    cases = [dataclasses.replace(case, variant=variant) for case in all_cases().values()]
    cases += [case for offset, other in enumerate(others) for case in _sample(other, offset)]
    schemes = itertools.cycle(survey.schemes)
    for seed in range(graphs):
        # Two graphs in three are quantized, cycling through the backend's quantization schemes.
        is_quantized = bool(survey.schemes and seed % 3)
        scheme = next(schemes) if is_quantized else ""
        draw = random.Random(f"settings {seed}")
        split = draw.choice((0, draw.randint(1, 999)))
        chosen = draw.choice(others) if others and draw.random() < 0.5 else variant
        form = "quantized" if is_quantized else ""
        cases.append(Case(f"graph/{seed}", "", "", "", form, scheme, chosen, split))
    return {case.name: case for case in cases}


def _sample(variant: str, offset: int) -> Iterator[Case]:
    usual = (case for case in all_cases().values() if case.form in ("", "quantized"))
    for index, case in enumerate(usual):
        is_model = not case.op and index % 3 == offset % 3
        if is_model or _HAS_MASK.search(case.description) or index % _SAMPLING == offset:
            name = f"variant/{variant}/{case.name}"
            yield dataclasses.replace(case, name=name, op="", variant=variant)


def select(names: Sequence[str], only: str | Iterable[str]) -> list[str]:
    patterns = [only] if isinstance(only, str) else list(only)
    chosen = set()
    for pattern in patterns:
        start = pattern.removeprefix("aten.").rstrip("/")
        found = fnmatch.filter(names, start) + fnmatch.filter(names, f"{start}/*")
        if not found:
            raise InputError(
                f'no case matches "{pattern}". Give an op or a name, such as "conv2d", "add/2", '
                '"model", "graph/7", "rule/no-leak" or "*/quantized"'
            )
        chosen.update(found)
    return [name for name in names if name in chosen or not patterns]

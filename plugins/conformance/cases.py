"""Builds the test cases in ops.txt and models.txt.

A case is Python source text, so the script that reproduces a failure is exactly the code that ran.
"""

import ast
import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# The functions that cases call to make random tensors.
MAKERS = {
    "f": "def f(*shape): return torch.randn(shape)",
    "p": "def p(*shape): return torch.rand(shape) * 2.5 + 0.25",
    "u": "def u(*shape): return torch.rand(shape) * 1.9 - 0.95",
    "i": "def i(*shape): return torch.randint(-4, 5, shape)",
    "k": "def k(*shape): return torch.randint(1, 5, shape)",
    "b": "def b(*shape): return torch.rand(shape) < 0.5",
    "index": "def index(limit, *shape): return torch.randint(limit, shape)",
    "padded": "def padded(*shape): return torch.arange(shape[-1]) < "
    "torch.randint(1, shape[-1], (*shape[:-1], 1))",
    "special": "def special(): return torch.tensor("
    "[torch.nan, torch.inf, -torch.inf, 0.0, -0.0, 1, -1, 0.5, -2.5, 3])",
}
# The values of the dynamic sizes n and m in successive runs. The first is the export example, and
# the next two are the bounds.
_SIZES = {"n": (3, 9, 1, 4), "m": (6, 4, 16, 7)}
_FLOATS = re.compile(r"\b[fpu]\(|/")
_NOT_PLAIN_FP32 = re.compile(r"special|inf|\.(half|double|bfloat16)\(")
_NO_FP16_IN_PYTORCH = ("aten.avg_pool3d",)
# From PyTorch 2.14, attention refuses a mask together with is_causal, so such cases are skipped.
_REFUSED_FROM_2_14 = "mask, is_causal=True"


@dataclass(frozen=True)
class Case:
    # Such as "add/2/fp16" or "model/mlp".
    name: str
    # Such as "aten.add"; empty for a model.
    op: str
    # The statements of `forward`, which read the inputs and weights that `tensors` defines.
    body: str
    tensors: str
    # "", "dynamic", "fp16" or "quantized".
    form: str = ""
    # The quantization scheme, and the chip or precision (a key of `Partitioner.variants`). For
    # each, "" means the backend's default.
    scheme: str = ""
    variant: str = ""
    # If not 0, the backend's partitions are split at random with this seed.
    split: int = 0

    @property
    def is_graph(self) -> bool:
        return self.name.startswith("graph/")

    @property
    def description(self) -> str:
        settings = filter(None, (self.scheme, self.variant, "split" if self.split else ""))
        return ", ".join([f"{self.body} with {self.tensors}", *settings])

    def source(self, seed: int = 0) -> str:
        """Return code that defines the `model`, `runs` and `settings` for `conformance.check`."""
        call: Any = ast.parse(f"dict({self.tensors})", mode="eval").body
        made = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
        weights = {name: code for name, code in made.items() if name.isupper()}
        inputs = {name: code for name, code in made.items() if name not in weights}
        body = self.body
        if weights:
            body = re.sub(rf"(?<![\w.])({'|'.join(weights)})\b", r"self.\1", body)
        *statements, result = map(str.strip, body.split(";"))
        lines = ["import torch", "import torch.nn.functional as F", "from torch import nn", ""]
        lines += [code for name, code in MAKERS.items() if re.search(rf"\b{name}\(", self.tensors)]
        lines += ["", "class Model(nn.Module):"]
        if weights:
            lines += ["    def __init__(self):", "        super().__init__()"]
        for name, code in weights.items():
            lines.append(f"        self.{name} = {_member(name, code, self.body)}")
        lines.append(f"    def forward(self, {', '.join(inputs)}):")
        lines += [f"        {statement}" for statement in (*statements, f"return {result}")]
        lines += ["", f"torch.manual_seed({seed})", "model = Model().eval()"]
        sizes = list(zip(*_SIZES.values(), strict=True))
        sizes = sizes if self.form == "dynamic" else sizes[:1] * 3
        lines.append(f"runs = [({', '.join(inputs.values())},) for n, m in {sizes}]")
        return "\n".join([*lines, *self._settings(inputs), ""])

    def build(self, seed: int = 0) -> tuple[Any, list[tuple[Any, ...]], dict[str, Any]]:
        names: dict[str, Any] = {"__name__": "case"}
        exec(compile(self.source(seed), "<case>", "exec"), names)
        return names["model"], names["runs"], names["settings"]

    def _settings(self, inputs: dict[str, str]) -> list[str]:
        lines, settings = [], []
        if self.form == "fp16":
            halved = "tuple(x.half() if x.is_floating_point() else x for x in r)"
            lines += ["model = model.half()", f"runs = [{halved} for r in runs]"]
        elif self.form == "quantized":
            settings.append("quantized=True, calibration=runs[:2]")
        elif self.form == "dynamic":
            for name, sizes in _SIZES.items():
                bounds = f"min={min(sizes)}, max={max(sizes)}"
                lines.append(f'{name} = torch.export.Dim("{name}", {bounds})')
            settings.append(f"dynamic_shapes=[{', '.join(map(_dynamic_dims, inputs.values()))}]")
        for name in ("scheme", "variant", "split"):
            settings += [f"{name}={getattr(self, name)!r}"] if getattr(self, name) else []
        return [*lines, f"settings = dict({', '.join(settings)})"]


def _member(name: str, code: str, body: str) -> str:
    if code.startswith("nn."):
        return code
    mutated = re.search(rf"\b{name}\.\w+_\(", body)
    if mutated or not _FLOATS.search(code):
        return f"nn.Buffer({code})"
    return f"nn.Parameter({code}, requires_grad=False)"


def _dynamic_dims(code: str) -> str:
    maker, sizes = re.findall(r"(\w+)\(([^()]*)\)", code)[0]
    shape = sizes.split(", ")[maker == "index" :]
    return "{" + ", ".join(f"{dim}: {n}" for dim, n in enumerate(shape) if n in _SIZES) + "}"


def _rows(file: str) -> Iterator[list[str]]:
    text = re.sub(r"\n +", " ", Path(__file__).with_name(file).read_text())
    for line in text.splitlines():
        if line and not line.startswith("#"):
            yield [cell.strip() for cell in line.split(" | ")]


def _with_forms(case: Case, fp16: bool, quantized: bool) -> Iterator[Case]:
    plain = bool(_FLOATS.search(case.tensors)) and not _NOT_PLAIN_FP32.search(case.tensors)
    forms = {
        "dynamic": bool(re.search(r"[(,][nm][,)]", case.tensors)),
        "fp16": fp16 and plain and case.op not in _NO_FP16_IN_PYTORCH,
        "quantized": quantized and plain,
    }
    yield case
    for form in filter(forms.get, forms):
        yield dataclasses.replace(case, name=f"{case.name}/{form}", form=form)


@functools.cache
def all_cases() -> dict[str, Case]:
    """Return the cases by name: first the ops, in alphabetical order, and then the models."""
    import torch

    cases: list[Case] = []
    counts: Counter[str] = Counter()
    for ops, body, alternatives in _rows("ops.txt"):
        if _REFUSED_FROM_2_14 in body and torch.__version__ >= "2.14":
            continue
        for op in ops.split():
            for position, tensors in enumerate(alternatives.split(" ; ")):
                counts[op] += 1
                case = Case(f"{op}/{counts[op]}", f"aten.{op}", body.replace("{op}", op), tensors)
                cases += _with_forms(case, fp16=counts[op] == 1, quantized=position == 0)
    cases.sort(key=lambda case: case.op)
    for name, body, tensors in _rows("models.txt"):
        mutates = bool(re.search(r"\w_\(", body))
        cases += _with_forms(Case(f"model/{name}", "", body, tensors), True, not mutates)
    return {case.name: case for case in cases}

"""Turns the `quantizer` argument of `depute.quantize` into a list of quantizers, and checks it."""

from collections.abc import Sequence
from typing import Any

from torch.fx import Graph

from depute import plugins
from depute.errors import ExportError
from depute.quantizers._torchao import Quantizer
from depute.quantizers.annotator import TableQuantizer


def quantizer_list(given: Any) -> list[Any]:
    if isinstance(given, (list, tuple)) and given:
        return [quantizer for item in given for quantizer in quantizer_list(item)]
    if isinstance(given, Quantizer):
        return [given]
    if not isinstance(given, str):
        raise ExportError(
            f"{given!r} is not a quantizer. Give a backend's name, or an instance of a Quantizer"
        )
    name, _, scheme = given.partition(":")
    kind = TableQuantizer if name == "portable" else plugins.find(name).load("quantizer")
    if scheme and not issubclass(kind, TableQuantizer):
        if scheme != "int8":
            raise ExportError(f'the quantizer of "{name}" has no scheme {scheme!r}')
        return [kind()]
    return [kind(scheme) if scheme else kind()]


def check_settings(graph: Graph, quantizers: Sequence[Any]) -> None:
    stacks = [node.meta.get("nn_module_stack") or {} for node in graph.nodes]
    paths = {f"{path}." for stack in stacks for path, _ in stack.values()}
    for quantizer in quantizers:
        if getattr(quantizer, "qat", False):
            raise ExportError("the quantizer has qat=True, which is for prepare_qat_pt2e")
        for name in quantizer.modules if isinstance(quantizer, TableQuantizer) else ():
            if isinstance(name, str) and not any(path.startswith(f"{name}.") for path in paths):
                raise ExportError(f'no op is in a module "{name}". Use a name of named_modules()')

"""Mistakes that other exporters have made."""

import pytest
import torch

import depute
from tests.helpers.common import BOTH, assert_close
from tests.helpers.regressions import CASES


@pytest.mark.parametrize("partitioners", BOTH, ids=str)
@pytest.mark.parametrize("name", [name for name, build in CASES.items() if not build().quantize])
def test_float_case(name, partitioners):
    case, eager = CASES[name](), CASES[name]().model
    program = depute.export(
        case.model, case.inputs, dynamic_shapes=case.dynamic_shapes, partitioners=partitioners
    )
    module = depute.load(program.buffer)
    for inputs in case.runs:
        with torch.no_grad():
            assert_close(module.run(*inputs), eager(*inputs))
    if case.refused:
        with pytest.raises(depute.InputError, match="was expected"):
            module.run(*case.refused)

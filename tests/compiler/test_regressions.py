"""Mistakes that other exporters have made."""

import pytest
import torch

import depute
from tests.helpers.common import BOTH, Fn, assert_close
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


class Cache:
    """Like a cache of transformers, it creates a tensor whenever it is rebuilt."""

    def __init__(self, keys):
        self.keys = torch.cat([torch.tensor([]), keys])


torch.utils._pytree.register_pytree_node(
    Cache,
    lambda cache: ([cache.keys], ["keys"]),
    lambda values, _: Cache(*values),
    flatten_with_keys_fn=lambda x: ([(torch.utils._pytree.MappingKey("keys"), x.keys)], ["keys"]),
)


def test_an_object_whose_constructor_creates_tensors_is_an_input_and_an_output():
    model = Fn(lambda x, cache: Cache(torch.cat([cache.keys, x.clone().add_(1)])))
    shapes = ((None, [{0: torch.export.Dim("past", min=1, max=9)}]),)
    program = depute.export(model, (torch.ones(1), Cache(torch.zeros(3))), dynamic_shapes=shapes)
    got = depute.load(program.buffer)(torch.ones(1), Cache(torch.zeros(5)))
    assert got.keys.tolist() == [0, 0, 0, 0, 0, 2]

"""Models whose answer depends on the strides of an input."""

import pytest
import torch
from torch import nn

import depute
from tests.helpers.common import Fn, assert_close


def reads_memory(x):
    return x.as_strided((4,), (2,)) + 0


def writes_if_contiguous(x):
    x.contiguous().add_(1)
    return x * 2


def writes_an_intermediate(x):
    y = x * 2
    y.reshape(-1).add_(1)
    return y


def writes_through_out(x):
    y = x * 2
    torch.add(torch.ones(12), 1, out=y.reshape(-1))
    return y


def writes_the_source_through_out(x):
    y = x * 2
    flat = y.reshape(-1)
    torch.add(x, 1, out=y)
    return flat + 0


def asks_if_contiguous(x):
    return x * (2 if x.is_contiguous() else 3)


def transposed(x):
    return x.t().contiguous().t()


def load(model, example, **options):
    return depute.load(depute.export(model, (example,), **options).buffer)


@pytest.mark.parametrize(
    "function",
    [
        reads_memory,
        asks_if_contiguous,
        writes_if_contiguous,
        writes_an_intermediate,
        writes_through_out,
        writes_the_source_through_out,
    ],
)
@pytest.mark.parametrize("example", [torch.randn, torch.zeros])
def test_another_layout_is_refused_where_pytorch_gives_another_answer(function, example):
    module, x = load(Fn(function), example(3, 4)), torch.randn(3, 4)
    assert not torch.equal(function(x.clone()), function(transposed(x)))
    assert_close(module.run(x.clone()), function(x.clone()))
    with pytest.raises(depute.InputError, match=r"input 0 .* has another layout in memory"):
        module.run(transposed(x))


def test_so_it_is_after_an_export_in_inference_mode():
    with torch.inference_mode():
        module = load(Fn(writes_if_contiguous), torch.randn(3, 4))
    with pytest.raises(depute.InputError, match="another layout"):
        module.run(transposed(torch.randn(3, 4)))


@pytest.mark.parametrize("branch", [reads_memory, lambda x: asks_if_contiguous(x).sum(0)])
def test_so_it_is_for_a_branch_that_the_example_does_not_take(branch):
    model = Fn(lambda x: torch.cond(x.sum() > 0, lambda t: t.sum(0), branch, (x,)))
    module, x = load(model, torch.rand(3, 4)), -torch.rand(3, 4)
    assert_close(module.run(x), branch(x))
    with pytest.raises(depute.InputError, match="another layout"):
        module.run(transposed(x))


def test_the_layout_of_a_transposed_example_is_the_one_required():
    module, x = load(Fn(reads_memory), transposed(torch.randn(3, 4))), torch.randn(3, 4)
    assert_close(module.run(transposed(x)), reads_memory(transposed(x)))
    with pytest.raises(depute.InputError, match="another layout"):
        module.run(x)


@pytest.mark.parametrize("factor", [1.3, 2.3])
@pytest.mark.parametrize("rest", [(200,), (3, 5)])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_nearest_upsampling_of_a_channels_last_tensor(factor, rest, is_dynamic):
    """PyTorch rounds the factor down if that gives the same size, as it does for 3 rows."""

    def image(rows):
        return torch.randn(1, rows, *rest, 4).movedim(-1, 1)

    model = nn.Upsample(scale_factor=factor)
    shapes = [{2: torch.export.Dim("rows", min=2, max=20)}] if is_dynamic else None
    module = load(model, image(3), dynamic_shapes=shapes, partitioners=[])
    for x in map(image, (3, 2, 4, 17) if is_dynamic else (3,)):
        assert_close(module.run(x), model(x))
    with pytest.raises(depute.InputError, match="another layout"):
        module.run(image(3).contiguous())


def test_an_example_with_gaps_is_refused():
    with pytest.raises(depute.ExportError, match=r"strides of input 0.*\(8, 2\)"):
        load(Fn(writes_if_contiguous), torch.randn(3, 8)[:, ::2])


def test_a_model_that_asks_for_the_strides_takes_any():
    model = Fn(lambda x: x.as_strided((3, 4), (2 * x.stride(0), x.stride(0))) * 2)
    left_channel = torch.randn(8, 2)[:, 0]
    assert_close(load(model, torch.randn(8)).run(left_channel), model(left_channel))


def test_only_the_input_whose_strides_matter_is_held_to_them():
    model = Fn(lambda m, x, y: reads_memory(m.layer(x)) + reads_memory(y), layer=nn.Linear(4, 4))
    x, y = torch.randn(2, 3, 4)
    module = depute.load(depute.export(model, (x, y.clone())).buffer)
    assert_close(module.run(transposed(x), y), model(transposed(x), y.clone()))
    with pytest.raises(depute.InputError, match="input 1"):
        module.run(x, transposed(y))


@pytest.mark.parametrize("route", ["staged", "quantized"])
def test_the_requirement_survives_each_route(route):
    model = Fn(lambda m, x: m.layer(reads_memory(x)), layer=nn.Linear(4, 4))
    x = torch.randn(3, 4)
    if route == "staged":
        program = depute.to_edge(torch.export.export(model, (x,))).to_executorch()
    else:
        program = depute.export(depute.quantize(model, (x,), quantizer="xnnpack:int8-dynamic"))
    with pytest.raises(depute.InputError, match="another layout"):
        depute.load(program.buffer).run(transposed(x))


def test_trying_other_layouts_leaves_the_model_and_the_example_unchanged():
    model = Fn(lambda m, x: m.total.add_(1)[:4] + writes_if_contiguous(x), total=torch.zeros(9999))
    load(model, x := torch.zeros(3, 4))
    assert not x.any() and not model.total.any()

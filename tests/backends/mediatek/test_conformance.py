"""The MediaTek backend passes the conformance kit."""

import pytest

import depute
from depute.plugins import conformance
from depute.plugins.conformance.cases import all_cases
from depute_mediatek import NeuroPilotPartitioner
from tests.helpers.common import slow_but

OPS = """_to_copy abs adaptive_avg_pool1d adaptive_avg_pool2d add addmm amax amin avg_pool1d
avg_pool2d baddbmm batch_norm bmm cat channel_shuffle clamp clamp_max clamp_min constant_pad_nd
conv1d conv2d conv_transpose1d conv_transpose2d convolution div gelu group_norm hardsigmoid
hardswish hardtanh layer_norm leaky_relu linear masked_fill matmul max max_pool1d max_pool2d maximum
mean min minimum mm mul neg pad permute pixel_shuffle pixel_unshuffle pow prelu reciprocal relu
relu6 repeat rms_norm rsqrt rsub scaled_dot_product_attention select sigmoid silu slice softmax
split split_with_sizes sqrt square squeeze stack sub sum t tanh transpose unbind unsqueeze
upsample_bilinear2d upsample_nearest2d view where""".split()  # noqa: SIM905
MODELS = ["mlp", "convnet", "inverted-residual", "squeeze-excite", "unet", "transformer"]
# These hold NaN, which LiteRT's float kernels would turn into numbers.
NOT_FINITE = """add/4 amax/3 amin/3 avg_pool2d/3 div/6 max_pool2d/3 maximum/3 minimum/3 mul/4 neg/2
reciprocal/2 silu/2 square/2 sub/4 where/3""".split()  # noqa: SIM905


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "name",
    [
        *slow_but(3, [f"{op}/{2 if op == '_to_copy' else 1}" for op in OPS]),
        *(f"model/{model}/quantized" for model in MODELS),
    ],
)
def test_a_case(name):
    model, runs, settings = all_cases()[name].build()
    conformance.check("mediatek", model, runs, **settings)


@pytest.mark.parametrize("name", NOT_FINITE)
def test_nan_is_refused(name):
    model, runs, _ = all_cases()[name].build()
    finite = tuple(x.nan_to_num(1, 1, 1) + 9 if x.is_floating_point() else x for x in runs[0])
    program = depute.export(model, finite, partitioners=["mediatek"], check=False)
    with pytest.raises(depute.InputError, match="is nan, but"):
        depute.load(program.buffer).run(*runs[0])


@pytest.mark.parametrize("rule", ["damaged-blob", "no-leak", "threads", "light-entry-point"])
def test_a_rule(rule):
    conformance.check_rule(NeuroPilotPartitioner("mt6993"), f"rule/{rule}")


@pytest.mark.slow
def test_everything_but_most_graphs():
    results = conformance.run("mediatek", graphs=0)
    assert results.ok, str(results)
    assert len(results.ops) >= 98
    graphs = conformance.run("mediatek", only="graph/*[01]")
    assert graphs.ok, str(graphs)

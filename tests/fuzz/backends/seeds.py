"""Exports small models, and writes each call of a backend as a case: see case.hpp."""

import struct
import warnings

import torch
from torch import nn

from depute.errors import Unsupported
from depute.format import pte, schema
from depute.plugins.conformance import trial
from depute.plugins.conformance.cases import all_cases
from depute.plugins.conformance.target import Target
from tests import RELEASED

# The start of each backend's ids, and its files that are kept for other tests.
_IDS = {"arm": "EthosU", "qualcomm": "DeputeQnn", "mediatek": "DeputeMediaTek"}
_FILES = {"xnnpack": "*v1.pte", "arm": "arm_ethos_u_*.pte"}
_ROOMY, _TWO_THREADS = 2, 16
_NUMBER, _PATTERN_BYTES = 255, 48


def _words(*numbers):
    return struct.pack(f"<{len(numbers)}I", *numbers)


def _padded(data):
    return bytes(data) + bytes(-len(data) % 4)


def _case(blob, values, outputs, named_data, grown):
    flags, parts = _ROOMY | _TWO_THREADS if grown else 0, []
    for at, value in enumerate(values):
        if not isinstance(value, schema.Tensor):
            parts.append(_words(_NUMBER, 1, 2))
            continue
        sizes = [value.sizes[dim] for dim in value.dim_order]
        if sizes and at < len(values) - outputs:
            sizes[0] += grown
        parts.append(_words(value.dtype, len(sizes), *sizes))
    used = {key.encode(): data for key, data in named_data.items() if key.encode() in blob}
    for key, data in used.items():
        pattern = data[:_PATTERN_BYTES]
        parts += [_words(len(key), len(data), len(pattern)), _padded(key), _padded(pattern)]
    return b"".join([_words(flags, 0, 0, 0, 0, 0, len(values), outputs, len(used)), *parts, blob])


def cases_in(file, backend, grown=0):
    """A case for each call. Inputs that have `grown` free an XNNPACK blob of its declared sizes."""
    contents = pte.parse(memoryview(file))
    for plan in contents.plans:
        for call in (instruction.of for instruction in plan.chains[0].instructions):
            if not isinstance(call, schema.DelegateCall):
                continue
            delegate = plan.delegates[call.delegate]
            if _IDS.get(backend, backend).lower() not in delegate.id.lower():
                continue
            specs = {spec.key: spec.value for spec in delegate.compile_specs}
            outputs = int.from_bytes(specs["depute.output_count"], "little")
            values = [plan.values[index].of for index in call.args]
            blob = bytes(contents.blobs[delegate.blob.index])
            yield _case(blob, values, outputs, contents.named_data, grown)


def saved(backend):
    paths = sorted(RELEASED.glob(_FILES.get(backend, f"{backend}_*.pte")))
    return [path.read_bytes() for path in paths]


def exported(target, model, runs, **settings):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return trial.prepare(target, model.eval(), runs, **settings).buffer


def conformance(target, names):
    for name in names:
        model, runs, settings = all_cases()[name].build()
        try:
            yield exported(target, model, runs, **settings)
        except Unsupported:
            continue


def _xnnpack():
    from depute_xnnpack import XnnpackQuantizer
    from tests.backends.xnnpack.cases import CASES, inputs_for
    from tests.backends.xnnpack.support import as_module

    for name, (model, _) in CASES.items():
        yield exported(Target("xnnpack"), as_module(model), [inputs_for(name)])
    # These two are large enough for Winograd's method, and to be run depth first.
    wide = [nn.Conv2d(5, 72, 1), nn.Conv2d(72, 72, 3, padding=1, groups=72), nn.Conv2d(72, 7, 1)]
    for model, shape in (
        (nn.Conv2d(17, 19, 3, padding=1), (1, 17, 13, 14)),
        (nn.Sequential(*wide), (1, 5, 33, 34)),
    ):
        yield exported(Target("xnnpack"), model, [[torch.randn(shape)]])
    images = nn.Sequential(
        nn.Conv2d(6, 10, 3, padding=1, groups=2),
        nn.ConvTranspose2d(10, 7, 3, 2),
        nn.Conv2d(7, 5, 2),
    )
    for scheme in XnnpackQuantizer.schemes:
        target = Target("xnnpack", XnnpackQuantizer(scheme))
        for model, shape in ((nn.Linear(64, 19), (5, 64)), (images, (2, 6, 9, 11))):
            try:
                yield exported(target, model, [[torch.randn(shape)]], quantized=True)
            except Unsupported:
                continue


def _one_for_each_op(form, every=1):
    firsts = {case.op: name for name, case in reversed(all_cases().items()) if case.form == form}
    return sorted(name for op, name in firsts.items() if op)[::every]


def files(backend):
    """Files that hold the backend's blobs, in as many kinds as a minute of exporting gives."""
    yield from saved(backend)
    plain = [name for name, case in all_cases().items() if not case.op and not case.form]
    models = [name for name in plain if name != "model/lstm"]
    quantized = [f"model/{name}/quantized" for name in ("convnet", "inverted-residual", "unet")]
    target = Target(backend)
    if backend == "xnnpack":
        yield from _xnnpack()
        names = [*models, *quantized, "model/convnet/fp16", "model/squeeze-excite/quantized"]
    elif backend == "cadence":
        names = [*quantized, "model/transformer/quantized"]
    elif backend == "arm":
        names = []
    elif backend == "qualcomm":
        from depute_qualcomm import QnnPartitioner

        target = Target(QnnPartitioner(precompile=False))
        names = ["model/linear-relu/quantized", "model/gated-decoder", "model/two-clamps/fp16"]
    elif backend == "mediatek":
        names = ["model/convnet", "model/unet/quantized", "model/rotary"]
    else:
        names = [*models, *_one_for_each_op("", 2), *_one_for_each_op("dynamic", 8)]
        names += ["model/mlp/quantized", "model/convnet/fp16"]
    yield from conformance(target, names)
    if backend == "vulkan":
        from depute_vulkan import VulkanPartitioner, VulkanQuantizer

        textured = Target(VulkanPartitioner(textures=True))
        yield from conformance(textured, ["model/convnet", "model/inverted-residual"])
        yield from conformance(Target(backend, VulkanQuantizer("int8")), quantized)


def write(backend, folder, sources):
    folder.mkdir(parents=True, exist_ok=True)
    growth = (0, 1) if backend == "xnnpack" else (0,)
    cases = [case for file in sources for by in growth for case in cases_in(file, backend, by)]
    if backend == "xnnpack":
        from tests.fuzz.backends.xnnpack_nodes import graphs

        for g in graphs():
            cases += [_case(g.blob(), g.arguments, g.outputs, g.named_data, by) for by in growth]
    paths = [folder / f"seed-{number}" for number in range(len(cases))]
    for path, case in zip(paths, cases, strict=True):
        path.write_bytes(case)
    return paths

"""Export a model to a .pte file."""

import argparse
import contextlib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import depute
from depute import plugins
from depute._reading import read_text
from depute.cli import bench
from depute.cli.common import add_json, positive, print_json, progress
from depute.cli.inputs import add_image_arguments, image_settings
from depute.cli.interrupts import import_exporter
from depute.report import readable_size

_FOR_LANGUAGE_MODELS = ("context", "chunk", "int8_cache", "adapter", "hadamard")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        help="a .pt2 file from torch.export.save; MODULE:FUNCTION or FILE.py:FUNCTION, which "
        "returns (model, example_inputs); or hf:REPO, a transformers model or its folder",
    )
    parser.add_argument("-o", "--output", help="the .pte file; by default named after the source")
    parser.add_argument("--weights", metavar="FILE", help="put the weights in this .ptd file")
    parser.add_argument(
        "-p",
        "--partitioners",
        metavar="NAMES",
        help='backends in order of preference, with commas; or "auto"; or "none" for the portable '
        "kernels alone. Default: the installed backends that are defaults",
    )
    parser.add_argument(
        "--versus",
        action="append",
        metavar="NAMES",
        help="also export with this list, to OUTPUT.NAMES.pte, and time each file; may be repeated",
    )
    parser.add_argument("--strict", action="store_true", help="fail if any op falls back")
    parser.add_argument("--runtime", choices=("depute", "executorch"), default="depute")
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="FILE",
        help="a .npy or .npz file of example inputs, to use instead; may be repeated",
    )
    group = parser.add_argument_group("quantization")
    group.add_argument(
        "--quantize",
        metavar="SCHEME",
        help="such as int8, int8-dynamic or 8da4w; or several with commas, as in 8da4w,embedding4",
    )
    group.add_argument(
        "--calibration",
        metavar="PATH",
        help="an .npz file of inputs, a folder of images, or text for a language model",
    )
    add_image_arguments(group)
    group.add_argument(
        "--min-snr",
        type=float,
        metavar="DB",
        help="the floor on each output's signal-to-noise ratio against the float model, which is "
        "met by keeping the worst layers in higher precision. Default: 10",
    )
    group.add_argument(
        "--accuracy-report", action="store_true", help="show the signal to noise of each layer"
    )
    group = parser.add_argument_group("causal language models from hf:")
    group.add_argument("--context", type=positive, metavar="N", help="default: at most 2048 tokens")
    group.add_argument("--chunk", type=positive, metavar="N", help="the most tokens in one run")
    group.add_argument("--int8-cache", action="store_true", help="keep keys and values in int8")
    group.add_argument("--adapter", metavar="REPO", help="a LoRA adapter, or its folder")
    group.add_argument(
        "--hadamard",
        action="append",
        default=[],
        metavar="LAYER",
        help="rotate the input of layers with this name, as SpinQuant's down_proj needs",
    )
    group.add_argument(
        "--no-cache", action="store_true", help="export one plain forward pass, as of any model"
    )
    parser.add_argument(
        "--allow-training-mode",
        action="store_true",
        help="keep active dropout and batch statistics",
    )
    parser.add_argument("--no-check", action="store_true", help="skip the comparison with PyTorch")
    add_json(parser)


def _partitioners(arguments: argparse.Namespace) -> list[Any]:
    from depute.partitioners import NoFallback
    from depute.partitioners.lists import defaults

    names = defaults()
    if arguments.partitioners is not None:
        names = [name.strip() for name in arguments.partitioners.split(",")]
        names = [name for name in names if name not in ("", "none")]
    for name in set(names) - {"auto"}:
        plugins.find(name)
    return [*names, NoFallback()] if arguments.strict else list(names)


def _quantizers(schemes: str, partitioners: list[Any]) -> list[str]:
    """The first backend must have each scheme. Later ones quantize what it leaves, if they can."""
    names = [name for name in partitioners if isinstance(name, str)]
    if "auto" in names:
        raise depute.ExportError("--quantize needs a backend: name it in --partitioners")
    first, *later = names or ["portable"]
    known = [plugins.find(name) for name in later]
    offered = {p.name: getattr(p.load("quantizer"), "schemes", ()) for p in known if p.quantizer}
    return [
        f"{name}:{scheme}"
        for scheme in map(str.strip, schemes.split(","))
        for name in (first, *(name for name in offered if scheme in offered[name]))
    ]


def _quantized(source: Any, arguments: argparse.Namespace, partitioners: list[Any]) -> Any:
    """The source as a quantized program, and its accuracy report if that is wanted."""
    from depute.quantizers import ImageFolder, calibrate
    from depute.quantizers.calibration import Inputs

    data = arguments.calibration
    if data and Path(data).is_dir():
        data = ImageFolder(data, **image_settings(arguments))
    args = source.args
    if data and source.has_random_pixels:
        # Noise would lie outside the calibrated range, and say nothing of the loss on real images.
        inputs = Inputs(args, {}, ["pixel_values"])
        args = tuple(next(inputs.samples(data)))
    calibrated = calibrate(
        source.model,
        args,
        source.kwargs,
        quantizer=_quantizers(arguments.quantize, partitioners),
        calibration=data,
        dynamic_shapes=source.dynamic_shapes,
        allow_training_mode=arguments.allow_training_mode,
    )
    if arguments.min_snr is not None:
        calibrated.meet(arguments.min_snr)
    wanted = arguments.accuracy_report or arguments.min_snr is not None
    return type(source)(calibrated.exported_program()), calibrated.report() if wanted else None


def _refuse(arguments: argparse.Namespace, options: Iterable[str], why: str) -> None:
    for option in options:
        if getattr(arguments, option):
            raise depute.ExportError(f"--{option.replace('_', '-')} {why}")


def _exported(arguments: argparse.Namespace, partitioners: list[Any]) -> tuple[Any, Any]:
    """The program, and its accuracy report if that is wanted."""
    from depute.cli import hub

    repo = arguments.source.removeprefix("hf:")
    config = None if repo == arguments.source else hub.config_of(repo)
    if config is None or arguments.no_cache or arguments.input or not hub.is_language_model(config):
        return _any_model(arguments, partitioners, config)
    return _language_model(arguments, partitioners), None


def _language_model(arguments: argparse.Namespace, partitioners: list[Any]) -> Any:
    _refuse(arguments, ("accuracy_report",), "needs --no-cache for a language model")
    if arguments.runtime != "depute":
        raise depute.ExportError(
            "only depute generates from the file. Add --no-cache for ExecuTorch"
        )
    return depute.llm.export(
        arguments.source.removeprefix("hf:"),
        quantize=arguments.quantize,
        calibration=arguments.calibration and read_text(arguments.calibration),
        partitioners=partitioners,
        check=not arguments.no_check,
        min_snr_db=arguments.min_snr,
        **{name: getattr(arguments, name) for name in _FOR_LANGUAGE_MODELS},
    )


def _any_model(arguments: argparse.Namespace, partitioners: list[Any], config: Any) -> Any:
    from depute.cli import sources

    _refuse(arguments, _FOR_LANGUAGE_MODELS, "is only for a causal language model with a cache")
    source, accuracy = sources.load(arguments.source, arguments.input, config), None
    if arguments.quantize:
        source, accuracy = _quantized(source, arguments, partitioners)
    program = depute.export(
        source.model,
        source.args,
        source.kwargs,
        dynamic_shapes=source.dynamic_shapes,
        partitioners=partitioners,
        runtime=arguments.runtime,
        check=not arguments.no_check,
        min_snr_db=None if arguments.quantize else arguments.min_snr,
        allow_training_mode=arguments.allow_training_mode,
    )
    return program, accuracy


def run(arguments: argparse.Namespace) -> int:
    import_exporter()
    from depute.cli import sources

    output = Path(arguments.output or f"{sources.short_name(arguments.source)}.pte")
    for path in (output, *([Path(arguments.weights)] if arguments.weights else [])):
        if not path.parent.is_dir():
            raise depute.ExportError(f"cannot write {path}: there is no folder {path.parent}")
        if path.resolve() == Path(arguments.source).resolve():
            raise depute.ExportError(f"{path} is the source. Name another file to write")
    if not arguments.quantize:
        _refuse(arguments, ("calibration", "accuracy_report"), "needs --quantize SCHEME")
    if arguments.versus:
        return bench.versus(arguments, output, run)
    partitioners = _partitioners(arguments)
    # What the user's code prints must not end up inside the JSON.
    with progress(), contextlib.redirect_stdout(sys.stderr):
        program, accuracy = _exported(arguments, partitioners)
        program.save(output, weights=arguments.weights)
    size = output.stat().st_size
    if arguments.json:
        measured = {"quantization": accuracy.to_dict()} if accuracy else {}
        print_json({"file": str(output), "bytes": size, **program.report.to_dict(), **measured})
    else:
        if accuracy:
            print(f"{accuracy}\n")
        print(f"{program.report}\n\nWrote {output} ({readable_size(size)})")
    return 0

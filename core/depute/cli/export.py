"""Export a model to a .pte file."""

import argparse
import contextlib
import functools
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import depute
from depute import plugins
from depute._reading import read_text
from depute.cli import bench, export_task
from depute.cli.common import (
    add_json,
    partitioner_names,
    positive,
    print_json,
    progress,
    refuse_overwriting,
)
from depute.cli.inputs import add_image_arguments, image_settings
from depute.cli.interrupts import import_exporter
from depute.cli.options import add_option_argument, refuse_unused
from depute.report import readable_size

_FOR_LANGUAGE_MODELS = ("context", "chunk", "size", "int8_cache", "adapter", "hadamard")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        help="a .pt2 file from torch.export.save; MODULE:FUNCTION or FILE.py:FUNCTION, which "
        "returns (model, example_inputs); or hf:REPO, a transformers model or its folder",
    )
    add("-o", "--output", help="the .pte file to write; by default it is named after the source")
    add("--weights", metavar="FILE", help="save the weights separately, in this .ptd file")
    add(
        "-p",
        "--partitioners",
        metavar="NAMES",
        help='comma-separated backends in order of preference; or "auto"; or "none" for the '
        "portable kernels alone. Default: the installed backends that are marked as default",
    )
    add(
        "--versus",
        action="append",
        metavar="NAMES",
        help="also export with this list, to OUTPUT.NAMES.pte, and time each file; may be repeated",
    )
    add_option_argument(parser, exports=True)
    add("--fp16", action="store_true", help="compute in fp16, on backends that can")
    add("--strict", action="store_true", help="fail if any op falls back to the portable kernels")
    add("--runtime", choices=("depute", "executorch"), default="depute", help="the target runtime")
    add(
        "--input",
        action="append",
        default=[],
        metavar="FILE",
        help="a .npy or .npz file that replaces the source's example tensors; may be repeated",
    )

    group = parser.add_argument_group("quantization")
    add = group.add_argument
    add("--quantize", metavar="SCHEME", help="such as int8 or 8da4w; or a list: 8da4w,embedding4")
    add(
        "--calibration",
        metavar="PATH",
        help="a .npz file, a text file, or a folder of images or audio",
    )
    add_image_arguments(group)
    add(
        "--min-snr",
        type=float,
        metavar="DB",
        help="the minimum SNR of each output against the float model, which is met by keeping the "
        "most sensitive layers in higher precision. Default: 10",
    )
    add("--accuracy-report", action="store_true", help="show the SNR of each layer")

    export_task.add_task_arguments(parser)
    add = parser.add_argument_group("causal language models from hf:").add_argument
    add("--context", type=positive, metavar="N", help="the KV cache's length; default: up to 2048")
    add("--chunk", type=positive, metavar="N", help="the maximum number of tokens in one run")
    add(
        "--size",
        type=float,
        metavar="MIB",
        help="give the most sensitive 4-bit layers more bits, up to a file of this size",
    )
    add("--int8-cache", action="store_true", help="store the KV cache in int8")
    add("--adapter", metavar="REPO", help="a LoRA adapter, or its folder")
    add(
        "--hadamard",
        action="append",
        default=[],
        metavar="LAYER",
        help="rotate the input of layers with this name, as SpinQuant's down_proj needs",
    )
    add("--no-cache", action="store_true", help="export a plain forward pass, with no KV cache")

    add = parser.add_argument
    add("--allow-training-mode", action="store_true", help="keep dropout and batch statistics")
    add("--no-check", action="store_true", help="skip the comparison with PyTorch")
    add_json(parser)


def _partitioners(arguments: argparse.Namespace) -> list[Any]:
    from depute.partitioners import NoFallback
    from depute.partitioners.lists import defaults

    given = arguments.partitioners
    names = defaults() if given is None else partitioner_names(given)
    for name in set(names) - {"auto"}:
        plugins.find(name)
    return [*names, NoFallback()] if arguments.strict else list(names)


def _quantizers(schemes: str, partitioners: list[Any]) -> list[str]:
    """Pair each scheme with the first backend, and with every later backend that supports it."""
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
    """Return the quantized source, and its accuracy report or None."""
    from depute.quantizers import ImageFolder, calibrate
    from depute.quantizers.calibration import Inputs

    data = arguments.calibration
    if data and Path(data).is_dir():
        data = ImageFolder(data, **image_settings(arguments))
    args = source.args
    if data and source.has_random_pixels:
        # Use a real image as the example. Random pixels would exceed the calibrated ranges.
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
    return type(source)(calibrated.exported_program()), _accuracy(calibrated, arguments)


def _accuracy(calibrated: Any, arguments: argparse.Namespace) -> Any:
    wanted = arguments.accuracy_report or arguments.min_snr is not None
    return calibrated.report() if wanted else None


def _refuse(arguments: argparse.Namespace, options: Iterable[str], why: str) -> None:
    for option in options:
        if getattr(arguments, option):
            raise depute.ExportError(f"--{option.replace('_', '-')} {why}")


def _exported(arguments: argparse.Namespace, partitioners: list[Any]) -> tuple[Any, Any]:
    """Return the program, and its quantization accuracy report or None."""
    from depute.cli import huggingface
    from depute.tasks.base import NoTask
    from depute.tasks.image_chat import export_image_chat, is_image_chat

    repo = arguments.source.removeprefix("hf:")
    config = None if repo == arguments.source else huggingface.config_of(repo)
    wants_cache = config is not None and not (
        arguments.no_cache or arguments.no_task or arguments.input
    )
    if wants_cache and huggingface.is_language_model(config):
        _refuse(arguments, export_task.SHAPES, "is not for a language model. Use --context")
        return _language_model(depute.llm.export, arguments, partitioners), None
    if wants_cache and is_image_chat(config):
        _refuse(arguments, ("batch", "length"), "is not for a language model. Use --context")
        export = functools.partial(export_image_chat, image_size=arguments.image_size)
        # A model with no chat template or processor is exported below, as a plain forward pass.
        with contextlib.suppress(NoTask):
            return _language_model(export, arguments, partitioners), None
    _refuse(arguments, _FOR_LANGUAGE_MODELS, "is only for a causal language model with a cache")
    if config is None:
        return _any_model(arguments, partitioners, None)
    from depute.tasks.registry import load_checkpoint

    model, notes = load_checkpoint(repo, config), []
    if export_task.wants_task(arguments):
        try:
            return _whole_task(arguments, partitioners, model)
        except NoTask as why:
            notes = [
                f"{why}. The file has only the forward pass of {type(model).__name__}, on tensors"
            ]
    program, accuracy = _any_model(arguments, partitioners, model)
    program.report.notes += notes
    return program, accuracy


def _whole_task(
    arguments: argparse.Namespace, partitioners: list[Any], model: Any
) -> tuple[Any, Any]:
    from depute.tasks.exporter import TaskExport

    shapes = {name: x for name in export_task.SHAPES if (x := getattr(arguments, name))}
    repo = arguments.source.removeprefix("hf:")
    export = TaskExport(model, repo, _in_precision(arguments, partitioners), **shapes)
    if not arguments.quantize:
        return export.program(not arguments.no_check, arguments.min_snr), None
    samples = export_task.calibration_samples(arguments.calibration, export.task)
    quantizers = _quantizers(arguments.quantize, partitioners)
    first, *_ = export.quantize(quantizers, samples, arguments.min_snr)
    accuracy = _accuracy(first, arguments)
    return export.program(not arguments.no_check, None), accuracy


def _in_precision(arguments: argparse.Namespace, partitioners: list[Any]) -> list[Any]:
    """With --fp16, replace each backend's name by a partitioner with its fp16 option set."""
    if not arguments.fp16:
        return partitioners

    def in_fp16(name: str) -> Any:
        declared = {option.name for option in plugins.find(name).export_options}
        wanted = {"fp16": True, "precision": "fp16"}
        return plugins.partitioner(name, **{key: wanted[key] for key in declared & wanted.keys()})

    made = [in_fp16(x) if isinstance(x, str) and x != "auto" else x for x in partitioners]
    if not any(getattr(partitioner, "fp16", False) for partitioner in made):
        raise depute.ExportError(
            "--fp16 needs a backend that computes in fp16, such as a GPU's or an NPU's. For a "
            "smaller file on the CPU, use --quantize int8-weights"
        )
    return made


def _language_model(export: Any, arguments: argparse.Namespace, partitioners: list[Any]) -> Any:
    _refuse(arguments, ("accuracy_report",), "needs --no-cache for a language model")
    if arguments.runtime != "depute":
        raise depute.ExportError("only depute can generate text. Add --no-cache for ExecuTorch")
    return export(
        arguments.source.removeprefix("hf:"),
        quantize=arguments.quantize,
        calibration=arguments.calibration and read_text(arguments.calibration),
        partitioners=_in_precision(arguments, partitioners),
        check=not arguments.no_check,
        min_snr_db=arguments.min_snr,
        **{name: getattr(arguments, name) for name in _FOR_LANGUAGE_MODELS},
    )


def _any_model(arguments: argparse.Namespace, partitioners: list[Any], model: Any) -> Any:
    from depute.cli import sources

    _refuse(arguments, export_task.SHAPES, "is only for a model from hf: that has a task")
    source, accuracy = sources.load(arguments.source, arguments.input, model), None
    if arguments.quantize:
        source, accuracy = _quantized(source, arguments, partitioners)
    program = depute.export(
        source.model,
        source.args,
        source.kwargs,
        dynamic_shapes=source.dynamic_shapes,
        partitioners=_in_precision(arguments, partitioners),
        runtime=arguments.runtime,
        check=not arguments.no_check,
        min_snr_db=None if arguments.quantize else arguments.min_snr,
        allow_training_mode=arguments.allow_training_mode,
    )
    return program, accuracy


def run(arguments: argparse.Namespace) -> int:
    import_exporter()
    from depute.cli import sources

    arguments.output = arguments.output or f"{sources.short_name(arguments.source)}.pte"
    output = Path(arguments.output)
    for path in (output, *([Path(arguments.weights)] if arguments.weights else [])):
        if not path.parent.is_dir():
            raise depute.ExportError(f"cannot write {path}: there is no folder {path.parent}")
    script = arguments.source.rpartition(":")[0]
    read = arguments.source, script, arguments.calibration, *arguments.input
    refuse_overwriting(read, arguments.output, arguments.weights)
    if not arguments.quantize:
        _refuse(arguments, ("calibration", "accuracy_report"), "needs --quantize SCHEME")
    rivals = partitioner_names(",".join(arguments.versus or ()))
    refuse_unused([*(x for x in _partitioners(arguments) if isinstance(x, str)), *rivals])
    if arguments.versus:
        return bench.versus(arguments, output, _write)
    return _write(arguments)


def _write(arguments: argparse.Namespace) -> int:
    output, partitioners = Path(arguments.output), _partitioners(arguments)
    # Send stdout to stderr, so that the user's code cannot corrupt the JSON output.
    with progress(), contextlib.redirect_stdout(sys.stderr):
        program, accuracy = _exported(arguments, partitioners)
        program.save(output, weights=arguments.weights)
    size, used = output.stat().st_size, {part.backend for part in program.report.partitions}
    for name in partitioner_names(arguments.partitioners or "none"):
        if name != "auto" and plugins.find(name).name not in used:
            print(f"warning: nothing runs on {name}. The report says why", file=sys.stderr)
    if arguments.json:
        measured = {"quantization": accuracy.to_dict()} if accuracy else {}
        print_json({"file": str(output), "bytes": size, **program.report.to_dict(), **measured})
    else:
        if accuracy:
            print(f"{accuracy}\n")
        print(f"{program.report}\n\nWrote {output} ({readable_size(size)})")
    return 0

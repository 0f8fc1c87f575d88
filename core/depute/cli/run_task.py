"""`depute run` for a file with a task, such as image classification.

Such a file has its own pre- and postprocessing, so it takes text, images or audio, not tensors.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

import depute
from depute import _reading
from depute._files import replace_files, write_text
from depute.cli.common import positive, print_json, saved_by
from depute.report import printable

# Maps each command-line option to the name of the pipeline's setting.
_SETTINGS = {
    "top_k": "top_k",
    "threshold": "threshold",
    "truncate": "truncation",
    "language": "language",
    "timestamps": "return_timestamps",
    "max_tokens": "max_new_tokens",
    "beams": "num_beams",
}


def add_task_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "files with a task, whose inputs are texts, images or audio"
    ).add_argument
    add("--top-k", type=positive, metavar="N", help="the number of labels to show")
    add("--threshold", type=float, metavar="SCORE", help="for detected objects; default: 0.5")
    add("--truncate", action="store_const", const=True, help="cut text that is too long")
    add("--language", metavar="CODE", help="of the speech; by default it is detected")
    add("--timestamps", action="store_const", const=True, help="show when each part is spoken")
    add("--max-tokens", type=positive, metavar="N", help="the most tokens to generate")
    add("--beams", type=positive, metavar="N", help="1 is the fastest; default: the model's")


def is_for_task(module: Any, arguments: argparse.Namespace) -> bool:
    """Whether the file has a task and the inputs are text, images or audio, not array files."""
    words = arguments.inputs
    has_arrays = any(
        word.endswith((".npy", ".npz")) or _reading.holds_arrays(word) for word in words
    )
    is_raw = "get_task" in module.methods and bool(words) and not has_arrays
    given = [name for name in _SETTINGS if getattr(arguments, name) is not None]
    if given and not is_raw:
        raise depute.InputError(
            f"--{given[0].replace('_', '-')} is for a file with a task, and its raw inputs"
        )
    return is_raw


def _text_of(word: str) -> str:
    """Return the contents of the file that an argument names, or else the argument itself."""
    try:
        is_file = Path(word).is_file()
    except OSError:  # The text is too long to be a file name.
        is_file = False
    if is_file:
        return _reading.read_text(word).strip()
    if Path(word).suffix.lower() in (".txt", ".wav", ".jpg", ".png") and " " not in word:
        raise depute.InputError(f"there is no file {word}")
    return word


def _line(item: dict[str, Any]) -> str:
    if "mask" in item:
        return f"{item['mask']:7.1%}  {item['label']}"
    if "corpus_id" in item:
        return f"{item['score']:7.3f}  document {item['corpus_id'] + 1}"
    label = item.get("label") or f"{item['entity_group']}  {item['word']}"
    corners = "".join(f"  {name} {at}" for name, at in item.get("box", {}).items())
    return f"{item['score']:7.4f}  {label}{corners}"


def _lines(result: Any) -> list[str]:
    if isinstance(result, np.ndarray):
        return [f"float32{list(result.shape)} {' '.join(f'{x:.6g}' for x in result[:8])} ..."]
    if isinstance(result, list):
        return list(map(_line, result)) or ["nothing was found"]
    if isinstance(result, dict) and "chunks" in result:
        return [
            "[{:7.2f} {:7.2f}] ".format(*x["timestamp"]) + x["text"].strip()
            for x in result["chunks"]
        ]
    return (result if isinstance(result, str) else result["text"].strip()).split("\n")


def _results(pipeline: Any, words: list[str], settings: dict[str, Any]) -> list[Any]:
    if pipeline.task == "token-classification":
        settings["aggregation_strategy"] = "simple"
    if pipeline.task != "text-classification":
        return list(pipeline(words, **settings))
    if len(words) > 2:
        return [pipeline.rank(words[0], words[1:], **settings)]
    return [
        pipeline(dict(zip(("text", "text_pair"), words, strict=False)), **{"top_k": 5} | settings)
    ]


def run_task(module: Any, arguments: argparse.Namespace) -> int:
    for name in ("labels", "image_mean", "image_std"):
        if getattr(arguments, name):
            raise depute.InputError(
                f"the file has its own labels and preprocessing, so drop --{name.replace('_', '-')}"
            )
    if arguments.runs > 1 or arguments.method != "forward":
        raise depute.InputError("--runs and --method are for tensors. Give .npy files, or no input")
    pipeline = depute.pipeline(module)
    settings = {
        key: x for name, key in _SETTINGS.items() if (x := getattr(arguments, name)) is not None
    }
    words = list(map(_text_of, arguments.inputs)) if pipeline.input == "text" else arguments.inputs
    results = _results(pipeline, words, settings)
    if pipeline.task == "image-segmentation":
        # A mask is shown as its share of the image.
        results = [[x | {"mask": np.mean(x["mask"]) / 255} for x in found] for found in results]
    plain = [x.tolist() if isinstance(x, np.ndarray) else x for x in results]
    if arguments.output and isinstance(results[0], np.ndarray):
        replace_files({Path(arguments.output): saved_by(np.save, np.stack(results))})
    elif arguments.output:
        write_text(arguments.output, json.dumps(plain, ensure_ascii=False, indent=2))
    if arguments.json:
        print_json({"task": pipeline.task, "results": plain})
    else:
        print("\n\n".join("\n".join(map(printable, _lines(result))) for result in results))
    return 0

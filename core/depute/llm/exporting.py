"""depute.llm.export."""

import copy
import dataclasses
import logging
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from depute import plugins
from depute.compiler import api
from depute.compiler.locking import exclusive
from depute.errors import ExportError
from depute.llm import checkpoints, text, weights
from depute.llm.decoder import Decoder, longest_context, sharing_weights
from depute.llm.loss import HeldOutText, spare_worst_layers
from depute.partitioners.lists import flat_list, partitioner_lists
from depute.program import Program, view_of
from depute.quantizers import SCHEMES, Scheme
from depute.quantizers.flow import quantize as quantize_graph
from depute.report import Agreement, Report
from depute.runtime.module import load
from depute.verify.loss import DEFAULT_FLOOR_DB, WEIGHTS_LOSS, Baseline, kept_note, under_the_floor
from depute.verify.lowering import why_unchecked

_log = logging.getLogger("depute")

_CONTEXT, _CHUNK, _STATIC_CHUNK = 2048, 128, 32
_MOST_CALIBRATION = 8192


@exclusive
def export(
    model: Any,
    *,
    tokenizer: Any = None,
    context: int | None = None,
    chunk: int | None = None,
    quantize: str | None = None,
    calibration: str | None = None,
    int8_cache: bool = False,
    adapter: str | os.PathLike[str] | None = None,
    hadamard: Sequence[str] = (),
    partitioners: Any = None,
    static: bool | None = None,
    check: bool = True,
    min_snr_db: float | None = None,
) -> Program:
    """Export one of transformers' causal language models, with its cache and its tokenizer.

    `model` is a name on the hub, a folder, or the model itself, which is left unchanged.
    docs/language-models.md explains the rest.
    """
    source, model = model, _loaded(model)
    if isinstance(source, (str, os.PathLike)) and not tokenizer:
        kind = checkpoints.import_transformers().AutoTokenizer
        tokenizer = checkpoints.fetched(kind, source, "tokenizer")
    if not isinstance(partitioners, Mapping):
        partitioners = flat_list(partitioners)
    backends = _backends(partitioners)
    scheme = _scheme(quantize, backends) if quantize else None
    is_quantized = checkpoints.is_quantized(model)
    if scheme and is_quantized:
        raise ExportError("the model is already quantized. Export it without a scheme")
    if static is None:
        static = not all(backend.dynamic_shapes for backend in backends)
    if context is None:
        context = min(longest_context(model.config.get_text_config()) or _CONTEXT, _CONTEXT)
    chunk = min(context, (_STATIC_CHUNK if static else _CHUNK) if chunk is None else chunk)
    if chunk < 2:
        raise ExportError(f"the context is {context} and the chunk {chunk}; each must be from 2")

    def prepared(loaded: Any) -> Any:
        # Merging an adapter writes to the weights, which must not be the caller's.
        own = copy.deepcopy(loaded) if adapter and loaded is source else sharing_weights(loaded)
        own = checkpoints.with_adapter(own.eval(), adapter) if adapter else own.eval()
        checkpoints.use_linears(own)
        checkpoints.rotate_inputs(own, [hadamard] if isinstance(hadamard, str) else hadamard)
        return own

    model = prepared(model)
    constants = metadata(model, tokenizer, context)
    decoder: Any = Decoder(model, context, int8_cache=int8_cache)
    decoder.reads_all |= static
    cached = Agreement("the decoder with its cache", "the model", decoder._error, 1)
    size = model.get_input_embeddings().num_embeddings
    typical = None
    if scheme and (scheme.activations or scheme.weight_bits < 8):
        _log.info("preparing text to calibrate on")
        typical = _typical_text(model, tokenizer, calibration, context)
    elif calibration is not None:
        raise ExportError("this scheme takes no calibration text. Leave it out")
    floor_db = DEFAULT_FLOOR_DB if min_snr_db is None else min_snr_db
    # The float model is dropped to save memory, so its scores are recorded first.
    held_out = (
        HeldOutText.written_by(model, context)
        if scheme or (int8_cache and not is_quantized)
        else None
    )
    notes: list[str] = []
    del model

    def example(count: int) -> tuple[Tensor, Tensor]:
        return torch.arange(1, count + 1)[None] * 11 % size, torch.arange(count)

    count = torch.export.Dim("tokens", min=1, max=chunk)
    varied, shapes = example(min(chunk, 4)), ({1: count}, {0: count})
    if scheme and not scheme.is_static:
        _log.info("quantizing")
        weights.quantize_layers(decoder.model, scheme, typical)
        assert held_out
        total = sum(map(weights.is_rounded, decoder.model.modules()))
        kept = spare_worst_layers(
            decoder.model, lambda: prepared(_loaded(source)), held_out, floor_db
        )
        notes = kept_note(kept, len(kept), total)
    elif typical is not None:
        samples = [
            (part[None], torch.arange(i * chunk, i * chunk + len(part)))
            for row in typical
            for i, part in enumerate(row.split(chunk))
        ]
        quantizer = f"{backends[0].name if backends else 'portable'}:{quantize}"
        quantized = quantize_graph(
            decoder,
            varied,
            quantizer=quantizer,
            calibration=samples,
            dynamic_shapes=shapes,
            min_snr_db=min_snr_db,
        )
        baseline = Baseline.of(quantized)
        notes = baseline.notes if baseline else []
        decoder = quantized.module(check_guards=False)
    examples = {"forward": example(1), "prefill": example(chunk)} if static else {"forward": varied}
    program = api.export(
        dict.fromkeys(examples, decoder),
        examples,
        partitioners=partitioners,
        dynamic_shapes=None if static else {"forward": shapes},
        check=check,
        constant_methods=constants,
        min_snr_db=-math.inf if held_out else min_snr_db,
    )
    _credit_the_decoder(program.report, cached)
    program.report.notes += notes
    if check and (held_out or program.report.loss) and not is_quantized:
        held_out = held_out or HeldOutText.written_by(prepared(_loaded(source)), context)
        can_run = not any(map(why_unchecked, backends))
        _check_loss(program, None if can_run else decoder, held_out, floor_db)
    return program


def _credit_the_decoder(report: Report, cached: Agreement) -> None:
    """`export` took our decoder for the model. The decoder was compared with the real one."""

    def renamed(results: list[Agreement]) -> list[Agreement]:
        return [
            dataclasses.replace(x, reference="the decoder") if x.reference == "the model" else x
            for x in results
        ]

    if report.capture:
        report.capture, report.lowering = (
            [cached, *renamed(report.capture)],
            renamed(report.lowering),
        )


def _loaded(model: Any) -> Any:
    transformers = checkpoints.import_transformers()
    if isinstance(model, (str, os.PathLike)):
        _log.info("loading %s", model)
        model = checkpoints.fetched(
            transformers.AutoModelForCausalLM, model, "model", dtype=torch.float32
        )
    if not isinstance(model, transformers.GenerationMixin) or model.config.is_encoder_decoder:
        raise ExportError(
            f"{type(model).__name__} is no causal language model of transformers. Use depute.export"
        )
    if model.dtype != torch.float32:
        raise ExportError(f"the model is in {model.dtype}. Load it with dtype=torch.float32")
    return model


@torch.no_grad()
def _check_loss(program: Program, stand_in: Any, text: HeldOutText, floor_db: float) -> None:
    """Decode the text with the file or, if that cannot run here, with its `stand_in` in PyTorch."""
    _log.info("measuring the loss")
    if stand_in is None:
        step, how = load(view_of(program), verify=False), "against the float model"
    else:
        step, how = stand_in, "against the float model, simulated in PyTorch"
    report, loss = program.report, text.loss(text.decoded_by(step), how)
    # This replaces the figures on the made-up example, which had no float model to go by.
    report.loss = [loss]
    report.unchecked = {k: v for k, v in report.unchecked.items() if not k.startswith(WEIGHTS_LOSS)}
    if loss.snr_db is not None and loss.snr_db < floor_db:
        raise under_the_floor(loss, floor_db, "quantization", "Choose a finer scheme")


def _backends(partitioners: Any) -> list[plugins.BackendInfo]:
    lists = partitioner_lists(partitioners, ["forward", "prefill"]).values()
    ids = dict.fromkeys(partitioner.backend_id for listed in lists for partitioner in listed)
    return [plugins.find(backend_id) for backend_id in ids if backend_id]


def _scheme(name: str, backends: list[plugins.BackendInfo]) -> Scheme:
    known = getattr(backends[0].load("quantizer"), "schemes", {}) if backends else SCHEMES
    known = {key: scheme for key, scheme in known.items() if scheme.only != ("embedding",)}
    if name not in known:
        owner = f'the backend "{backends[0].name}"' if backends else "the portable quantizer"
        raise ExportError(
            f'{owner} has no scheme "{name}" for a language model. Choose one of {", ".join(known)}'
        )
    return known[name]


def _typical_text(model: Any, tokenizer: Any, given: str | None, context: int) -> Tensor:
    if given is None:
        return weights.own_text(model, context)
    if tokenizer is None:
        raise ExportError("a calibration text needs the model's tokenizer. Give it as `tokenizer`")
    ids = tokenizer(given, truncation=True, max_length=_MOST_CALIBRATION).input_ids
    length = min(context, 256)
    if len(ids) < length:
        raise ExportError(f"the calibration text has {len(ids)} tokens. Give at least {length}")
    return torch.tensor(ids[: len(ids) // length * length]).view(-1, length)


def metadata(model: Any, tokenizer: Any, context: int) -> dict[str, Any]:
    """The `constant_methods` that generating needs. The tokenizer may be None."""
    stops = model.generation_config.eos_token_id
    stops = [
        *(stops if isinstance(stops, list) else [stops]),
        getattr(tokenizer, "eos_token_id", None),
    ]
    constants = {
        "get_max_context_len": context,
        "get_eos_ids": torch.tensor(sorted(set(stops) - {None}), dtype=torch.int64),
    }
    if tokenizer is not None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ExportError(
                f"{type(tokenizer).__name__} is not built on the tokenizers library. Give the "
                "model itself with no tokenizer, and generate from token ids"
            )
        constants |= text.describe(tokenizer)
    return constants

"""`depute.llm.export`: quantizes and exports a causal language model with its KV cache."""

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
from depute.llm import checkpoints, quantization, text
from depute.llm.decoder import Decoder, longest_context, sharing_weights
from depute.llm.experts import use_expert_linears
from depute.llm.loss import HeldOutText, restore_sensitive_layers
from depute.llm.routes import Recurrence
from depute.partitioners.lists import flat_list, partitioner_lists
from depute.program import Program, view_of
from depute.quantizers import SCHEMES, Scheme
from depute.quantizers.flow import quantize as quantize_graph
from depute.report import EAGER_MODEL, Agreement, Report
from depute.runtime.module import load
from depute.verify.loss import DEFAULT_FLOOR_DB, WEIGHTS_LOSS, Baseline, kept_note, under_the_floor

_log = logging.getLogger("depute")

_CONTEXT, _CHUNK, _STATIC_CHUNK = 2048, 128, 32
_MAX_CALIBRATION_TOKENS = 8192
# Speculative decoding runs this many tokens at once. With more, the CPU kernels would sum in
# another order than for one token, which could change the text.
_CHECKED_TOKENS = 4


class _RecentLogits(torch.nn.Module):
    def __init__(self, buffer: Tensor) -> None:
        super().__init__()
        self.register_buffer("recent_logits", buffer)

    def forward(self) -> Tensor:
        return self.recent_logits.clone()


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
    """Export a transformers causal language model, with its KV cache and tokenizer, as a Program.

    `model` is a Hugging Face name, a folder, or an fp32 model (not modified) with its `tokenizer`.
    `context` is the cache's length, by default up to 2048, and `chunk` the most tokens in one run.
    `quantize` names a scheme of the first backend, such as "8da4w", and `calibration` is typical
    text for that scheme; by default the model generates some. `int8_cache` stores the cache in
    int8. `adapter` is a LoRA adapter, and `hadamard` names the layers whose inputs get a Hadamard
    rotation. `static` chooses static shapes, by default only if a backend needs them.
    `partitioners` lists backends in order of preference. Raises ExportError, or with `check` an
    AccuracyError if the output is wrong or its SNR against the float model is under `min_snr_db`.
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
    from depute.llm import cache

    if static is None:
        static = not all(backend.dynamic_shapes for backend in backends)
    if context is None:
        context = min(longest_context(model.config.get_text_config()) or _CONTEXT, _CONTEXT)
    if cache.has_recurrent_layers(model.config) and chunk is None:
        chunk = _STATIC_CHUNK
    chunk = min(context, (_STATIC_CHUNK if static else _CHUNK) if chunk is None else chunk)
    if chunk < 2:
        raise ExportError(f"the context is {context} and the chunk {chunk}; each must be from 2")

    def prepared(loaded: Any) -> Any:
        # Merging an adapter writes to the weights, which must not be the caller's.
        copied = copy.deepcopy(loaded) if adapter and loaded is source else sharing_weights(loaded)
        copied = checkpoints.with_adapter(copied.eval(), adapter) if adapter else copied.eval()
        checkpoints.use_linears(copied)
        checkpoints.rotate_inputs(copied, [hadamard] if isinstance(hadamard, str) else hadamard)
        return copied

    def float_model() -> Any:
        use_expert_linears(fresh := prepared(_loaded(source)))
        return fresh

    model = prepared(model)
    constants = metadata(model, tokenizer, context)
    decoder: Any = Decoder(model, context, int8_cache=int8_cache, chunk=chunk, static=static)
    static |= decoder.fixed_sizes
    chunk = 1 if decoder._route.recurrence is Recurrence.ONE_TOKEN else chunk
    constants |= decoder.constants()
    others: dict[str, Any] = {}
    if decoder.state.length:
        others["set_length"] = decoder.state.length, (torch.tensor([1]),)
    if not static and not decoder.state.is_recurrent and not (scheme and scheme.is_static):
        decoder._keep_logits(min(chunk, _CHECKED_TOKENS))
        others["recent_logits"] = _RecentLogits(decoder.recent_logits).eval(), ()
    cached = Agreement("the decoder with its cache", EAGER_MODEL, decoder._error, 1)
    size = model.get_input_embeddings().num_embeddings
    calibration_ids = None
    if scheme and (scheme.activations or scheme.weight_bits < 8):
        _log.info("preparing text to calibrate on")
        calibration_ids = _calibration_ids(model, tokenizer, calibration, context)
    elif calibration is not None:
        raise ExportError("this scheme takes no calibration text. Leave it out")
    floor_db = DEFAULT_FLOOR_DB if min_snr_db is None else min_snr_db
    # The float model is freed to save memory, so record its logits first.
    is_lossy = scheme or (int8_cache and not is_quantized)
    held_out = HeldOutText.sampled_from(model, context) if is_lossy else None
    notes: list[str] = []
    del model

    def example(count: int) -> tuple[Tensor, Tensor]:
        return torch.arange(1, count + 1)[None] * 11 % size, torch.arange(count)

    count = torch.export.Dim("tokens", min=1, max=chunk)
    dynamic_example, shapes = example(min(chunk, 4)), ({1: count}, {0: count})
    if scheme and not scheme.is_static:
        _log.info("quantizing")
        quantization.quantize_layers(decoder.model, scheme, calibration_ids)
        assert held_out
        total = sum(map(quantization.is_quantized_layer, decoder.model.modules()))
        kept = restore_sensitive_layers(decoder.model, float_model, held_out, floor_db)
        notes = kept_note(kept, len(kept), total)
    elif calibration_ids is not None:
        samples = [
            (part[None], torch.arange(i * chunk, i * chunk + len(part)))
            for row in calibration_ids
            for i, part in enumerate(row.split(chunk))
        ]
        # The embedding's 8-bit rows are those of a tied head, so the file stores them once.
        quantizer = [f"{backends[0].name if backends else 'portable'}:{quantize}"]
        quantizer.append("portable:embedding8")
        quantized = quantize_graph(
            decoder,
            dynamic_example,
            quantizer=quantizer,
            calibration=samples,
            dynamic_shapes=shapes,
            min_snr_db=min_snr_db,
        )
        baseline = Baseline.of(quantized)
        notes = baseline.notes if baseline else []
        decoder = quantized.module(check_guards=False)
    examples = (
        {"forward": example(1), "prefill": example(chunk)}
        if static
        else {"forward": dynamic_example}
    )
    program = api.export(
        dict.fromkeys(examples, decoder) | {name: x[0] for name, x in others.items()},
        examples | {name: x[1] for name, x in others.items()},
        partitioners=partitioners,
        dynamic_shapes=None if static else {"forward": shapes},
        check=check,
        constant_methods=constants,
        min_snr_db=-math.inf if held_out else min_snr_db,
    )
    _add_decoder_check(program.report, cached)
    program.report.notes += notes
    if check and (held_out or program.report.loss) and not is_quantized:
        held_out = held_out or HeldOutText.sampled_from(prepared(_loaded(source)), context)
        can_run = {result.method for result in program.report.lowering} >= examples.keys()
        _check_loss(program, None if can_run else decoder, held_out, floor_db)
    return program


def _add_decoder_check(report: Report, cached: Agreement) -> None:
    """Report that export's reference was the Decoder, which was itself compared with the model."""

    def renamed(result: Agreement) -> Agreement:
        is_decoder = result.reference == EAGER_MODEL
        return dataclasses.replace(result, reference="the decoder") if is_decoder else result

    if report.capture:
        report.capture = [cached, *map(renamed, report.capture)]
        report.lowering = list(map(renamed, report.lowering))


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
def _check_loss(program: Program, simulator: Any, text: HeldOutText, floor_db: float) -> None:
    """Measure the loss on `text` with the file or, if it cannot run here, with `simulator`."""
    _log.info("measuring the loss")
    if simulator is None:
        decode, how = load(view_of(program), verify=False), "against the float model"
    else:
        decode, how = simulator, "against the float model, simulated in PyTorch"
    report, loss = program.report, text.loss(text.decoded_by(decode), how)
    # Replace export's own figures, which used a synthetic example and had no float model.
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


def _calibration_ids(model: Any, tokenizer: Any, given: str | None, context: int) -> Tensor:
    if given is None:
        return quantization.sample_text(model, context)
    if tokenizer is None:
        raise ExportError("a calibration text needs the model's tokenizer. Give it as `tokenizer`")
    ids = tokenizer(given, truncation=True, max_length=_MAX_CALIBRATION_TOKENS).input_ids
    length = min(context, 256)
    if len(ids) < length:
        raise ExportError(f"the calibration text has {len(ids)} tokens. Give at least {length}")
    return torch.tensor(ids[: len(ids) // length * length]).view(-1, length)


def metadata(model: Any, tokenizer: Any, context: int) -> dict[str, Any]:
    """Return the `constant_methods` that `depute.llm.load` needs in a file with a Decoder.

    They hold the `context` length, the `model`'s stop tokens, and the `tokenizer`, if any.
    """
    eos = model.generation_config.eos_token_id
    stops: list[Any] = eos if isinstance(eos, list) else [eos]
    stops = [*stops, getattr(tokenizer, "eos_token_id", None)]
    constants = {
        "get_max_context_len": context,
        "get_eos_ids": torch.tensor(sorted(set(stops) - {None}), dtype=torch.int64),
    }
    if tokenizer is not None:
        constants |= text.describe(tokenizer)
    return constants

"""`depute.llm.export`: quantizes and exports a causal language model with its KV cache."""

import collections
import contextlib
import copy
import dataclasses
import json
import logging
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from depute import plugins
from depute.compiler import api
from depute.compiler.locking import exclusive
from depute.errors import ExportError
from depute.llm import bits, checkpoints, experts, quantization, text
from depute.llm.decoder import Decoder, longest_context, sharing_weights
from depute.llm.generation_config import other_settings
from depute.llm.loss import HeldOutText, layer_losses, layer_results, restore_sensitive_layers
from depute.llm.methods import Methods
from depute.llm.routes import Recurrence
from depute.partitioners.lists import flat_list, partitioner_lists
from depute.program import Program, view_of
from depute.quantizers import SCHEMES, Scheme
from depute.quantizers.flow import quantize as quantize_graph
from depute.report import EAGER_MODEL, Agreement, LayerLoss, Report
from depute.runtime.module import load
from depute.verify.loss import DEFAULT_FLOOR_DB, WEIGHTS_LOSS, Baseline, kept_note, under_the_floor

_log = logging.getLogger("depute")

_CONTEXT, _CHUNK, _STATIC_CHUNK = 2048, 128, 32
_MAX_CALIBRATION_TOKENS = 8192
# The model writes its own calibration text, as this many rows of this many tokens.
_SAMPLES, _SAMPLE_LENGTH = 32, 64


@exclusive
def export(
    model: Any,
    *,
    tokenizer: Any = None,
    context: int | None = None,
    chunk: int | None = None,
    quantize: str | None = None,
    size: float | None = None,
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
    `quantize` names one of the first backend's quantization schemes, such as "8da4w". `size` is a
    budget for the file in MiB: the most sensitive layers get more bits until it is used up.
    `calibration` is typical text; by default the model generates some. `int8_cache` stores the
    cache in int8. `adapter` is a LoRA adapter, and `hadamard` names the layers whose inputs get a
    Hadamard rotation. `static` asks for static shapes. By default they are used only if a backend
    or a recurrent layer needs them. `partitioners` lists backends in order of preference. Raises
    ExportError, or with `check` an AccuracyError if the output is wrong or its SNR against the
    float model is under `min_snr_db`.
    """
    settings = {name: value for name, value in locals().items() if name != "model"}
    return LanguageExport(model, **settings).program()


@dataclass
class LanguageExport:
    """The steps of `export`. The fields are that function's arguments."""

    source: Any
    tokenizer: Any = None
    context: int | None = None
    chunk: int | None = None
    quantize: str | None = None
    size: float | None = None
    calibration: str | None = None
    int8_cache: bool = False
    adapter: str | os.PathLike[str] | None = None
    hadamard: Sequence[str] = ()
    partitioners: Any = None
    static: bool | None = None
    check: bool = True
    min_snr_db: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.partitioners, Mapping):
            self.partitioners = flat_list(self.partitioners)
        self._backends = _backends(self.partitioners)
        self._scheme = _scheme(self.quantize, self._backends) if self.quantize else None
        self.floor_db = DEFAULT_FLOOR_DB if self.min_snr_db is None else self.min_snr_db
        scheme = self._scheme
        if self.size and not (scheme and scheme.weight_bits == 4 and not scheme.is_static):
            raise ExportError("a size needs a scheme of 4-bit weights to start from, such as 8da4w")
        if self.calibration is not None and not (
            scheme and (scheme.activations or scheme.weight_bits < 8)
        ):
            raise ExportError("this scheme takes no calibration text. Leave it out")

    def float_model(self) -> Any:
        """Load the model, or copy the caller's, and apply the adapter and the rotations."""
        loaded = _loaded(self.source)
        # Merging an adapter writes to the weights, which must not be the caller's.
        is_written = self.adapter and loaded is self.source
        model = (copy.deepcopy(loaded) if is_written else sharing_weights(loaded)).eval()
        model = checkpoints.with_adapter(model, self.adapter) if self.adapter else model
        checkpoints.use_linears(model)
        names = [self.hadamard] if isinstance(self.hadamard, str) else self.hadamard
        checkpoints.rotate_inputs(model, names)
        if self._scheme and not self._scheme.is_static:
            experts.use_stacks(model)
        return model

    def methods(self, model: Any) -> tuple[Decoder, Methods]:
        from depute.llm.cache import has_recurrent_layers

        if isinstance(self.source, (str, os.PathLike)) and not self.tokenizer:
            kind = checkpoints.import_transformers().AutoTokenizer
            self.tokenizer = checkpoints.fetched(kind, self.source, "tokenizer")
        static, context, chunk = self.static, self.context, self.chunk
        if static is None:
            static = not all(backend.dynamic_shapes for backend in self._backends)
        if context is None:
            context = min(longest_context(model.config.get_text_config()) or _CONTEXT, _CONTEXT)
        if chunk is None:
            chunk = _STATIC_CHUNK if static or has_recurrent_layers(model.config) else _CHUNK
        if (chunk := min(context, chunk)) < 2:
            raise ExportError(
                f"the context is {context} and the chunk {chunk}; each must be from 2"
            )
        constants = metadata(model, self.tokenizer, context)
        decoder = Decoder(model, context, int8_cache=self.int8_cache, chunk=chunk, static=static)
        methods = Methods(
            decoder,
            1 if decoder._route.recurrence is Recurrence.ONE_TOKEN else chunk,
            static or decoder.fixed_sizes,
            model.get_input_embeddings().num_embeddings,
            constants,
        )
        methods.add_helpers(decoder, speculates=not (self._scheme and self._scheme.is_static))
        return decoder, methods

    def _calibration_ids(self, model: Any, context: int) -> Tensor:
        _log.info("preparing text to calibrate on")
        if self.calibration is None:
            return quantization.sample_text(model, min(context, _SAMPLE_LENGTH), _SAMPLES)
        if self.tokenizer is None:
            raise ExportError(
                "a calibration text needs the model's tokenizer. Give it as `tokenizer`"
            )
        ids = self.tokenizer(
            self.calibration, truncation=True, max_length=_MAX_CALIBRATION_TOKENS
        ).input_ids
        length = min(context, 256)
        if len(ids) < length:
            raise ExportError(f"the calibration text has {len(ids)} tokens. Give at least {length}")
        return torch.tensor(ids[: len(ids) // length * length]).view(-1, length)

    def _quantize_layers(
        self, model: Any, methods: Methods, text: Tensor, held_out: HeldOutText
    ) -> tuple[list[str], list[LayerLoss]]:
        """Quantize the weights in place. Returns notes and per-layer SNRs for the report."""
        scheme = self._scheme
        assert scheme
        layers = quantization.layers_to_quantize(model)
        widths, notes = dict.fromkeys(layers, scheme.weight_bits), []
        if self.size:
            _log.info("choosing each layer's bits")
            stored = sum(len(x.encode()) for x in methods.constants.values() if isinstance(x, str))
            offered = (4, *scheme.wider_bits)
            widths = bits.choose(model, layers, offered, text, self.size, stored, methods.static)
            counts = sorted(collections.Counter(widths.values()).items())
            notes.append(f"Bits: {', '.join(f'{b} in {count} layers' for b, count in counts)}")
        _log.info("quantizing")
        exact = layer_results(model, [*layers, model.get_output_embeddings()], held_out.tokens)
        quantization.quantize_layers(model, scheme, text, widths)
        notes += quantization.float_weights_note(model)
        total = sum(map(quantization.is_quantized_layer, model.modules()))
        kept = restore_sensitive_layers(model, self.float_model, held_out, self.floor_db)
        prefix = next(name for name, x in methods.decode.named_modules() if x is model)
        return notes + kept_note(kept, len(kept), total), layer_losses(
            model, exact, held_out.tokens, prefix
        )

    def _quantize_graph(self, methods: Methods, text: Tensor) -> tuple[list[str], list[LayerLoss]]:
        """Replace the decoder by its quantized graph. Returns the report's notes and layer SNRs."""
        samples = [
            (row[None, positions], positions)
            for row in text
            for positions in torch.arange(len(row)).split(methods.chunk)
        ]
        # Quantize the embedding to 8 bits too. An LM head that is tied to it has the same 8-bit
        # rows, so the file stores them once.
        owner = self._backends[0].name if self._backends else "portable"
        example, shapes = methods.any_length()
        quantized = quantize_graph(
            methods.decode,
            example,
            quantizer=[f"{owner}:{self.quantize}", "portable:embedding8"],
            calibration=samples,
            dynamic_shapes=shapes,
            min_snr_db=self.min_snr_db,
        )
        methods.decode = quantized.module(check_guards=False)
        baseline = Baseline.of(quantized)
        assert baseline
        return baseline.notes, [dataclasses.replace(x, method="forward") for x in baseline.layers]

    def program(self) -> Program:
        model, scheme = self.float_model(), self._scheme
        is_quantized = checkpoints.is_quantized(model)
        if scheme and is_quantized:
            raise ExportError("the model is already quantized. Export it without a scheme")
        decoder, methods = self.methods(model)
        if scheme and scheme.is_static and (decoder.fixed_sizes or methods.others):
            raise ExportError(
                f"{self.quantize} needs a model that is one graph for any number of tokens, which "
                f"{type(model).__name__} is not. Choose a dynamic or weight-only scheme"
            )
        # With LongRoPE, keep the sample texts within the length that uses the short frequencies.
        longest = decoder.state.length.limit if decoder.state.length else decoder.context
        text = self._calibration_ids(model, longest) if scheme else None
        # The float model is freed to save memory, so record its logits first.
        is_lossy = scheme or (self.int8_cache and not is_quantized)
        held_out = HeldOutText.sampled_from(model, longest) if is_lossy else None
        del model
        layers: list[LayerLoss] = []
        notes: list[str] = []
        with _explaining_capture(type(decoder.model).__name__, decoder.state.static):
            if scheme and held_out and text is not None:
                notes, layers = (
                    self._quantize_graph(methods, text)
                    if scheme.is_static
                    else self._quantize_layers(decoder.model, methods, text, held_out)
                )
            program = api.export(
                **methods.arguments(),
                partitioners=self.partitioners,
                check=self.check,
                min_snr_db=-math.inf if held_out else self.min_snr_db,
            )
        report = program.report
        _add_decoder_check(
            report, Agreement("the decoder with its cache", EAGER_MODEL, decoder._error, 1)
        )
        report.notes += notes
        report.layers += layers
        if self.size and (mib := len(view_of(program)) / 2**20) > self.size:
            report.notes.append(
                f"The file takes {mib:.1f} MiB, which is over the size of {self.size:g}"
            )
        if self.check and (held_out or report.loss) and not is_quantized:
            held_out = held_out or HeldOutText.sampled_from(self.float_model(), longest)
            can_run = {x.method for x in report.lowering} >= methods.arguments()["model"].keys()
            _check_loss(program, None if can_run else methods.decode, held_out, self.floor_db)
        return program


@contextlib.contextmanager
def _explaining_capture(name: str, static: bool) -> Iterator[None]:
    """Reword tracing's errors about values. Their advice is for the author of a model's code."""
    try:
        yield
    except ExportError as error:
        # PyTorch names the sizes that come from values u0, u1 and so on.
        if not re.search(r"data-dependent|has no upper bound|\(u\d+\)", str(error)):
            raise
        places = [line for line in str(error).split("\n") if line.startswith("  at ")]
        raise ExportError(
            f"{name} cannot be exported: its code takes a branch or a size from a tensor's values, "
            "as a Python loop over the chosen experts does. Use a version of the model without "
            "such code, such as one whose experts have transformers' `use_experts_implementation`"
            + (". If that value is a position, dynamic shapes may work" if static else "")
            + "".join(f"\n{place}" for place in places[-1:])
        ) from error


def _add_decoder_check(report: Report, cached: Agreement) -> None:
    """Add `cached`, the comparison of the Decoder with the user's model, to the report.

    The report's other checks compared against the Decoder, so relabel them to say so.
    """

    def renamed(result: Agreement) -> Agreement:
        is_decoder = result.reference == EAGER_MODEL and result.method not in ("preprocess", "see")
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
    """Measure the accuracy lost on `text`. `simulator` stands in for a file that cannot run."""
    _log.info("measuring the loss")
    if simulator is None:
        decode, how = load(view_of(program), verify=False), "against the float model"
    else:
        decode, how = simulator, "against the float model, simulated in PyTorch"
    report, loss = program.report, text.loss(text.decoded_by(decode), how)
    # Replace the figures from `depute.export`, which had only a synthetic example and no float
    # model.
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


def metadata(model: Any, tokenizer: Any, context: int) -> dict[str, Any]:
    """Return the `constant_methods` that `depute.llm.load` needs in a file with a Decoder.

    They hold the `context` length, the `model`'s generation settings, and any `tokenizer`.
    """
    eos = model.generation_config.eos_token_id
    stops: list[Any] = eos if isinstance(eos, list) else [eos]
    stops = [*stops, getattr(tokenizer, "eos_token_id", None)]
    constants = {
        "get_max_context_len": context,
        "get_eos_ids": torch.tensor(sorted(set(stops) - {None}), dtype=torch.int64),
    }
    penalty = model.generation_config.repetition_penalty or 1
    lacking = other_settings(model.generation_config, ["repetition_penalty"])
    if penalty != 1 or lacking:
        settings = {"repetition_penalty": penalty, "lacking": ", ".join(lacking)}
        constants["get_generation_settings"] = json.dumps(settings)
    if tokenizer is not None:
        constants |= text.describe(tokenizer)
    return constants

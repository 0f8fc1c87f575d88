"""Speech recognition: Whisper, and models with a CTC head."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from depute.errors import ExportError
from depute.llm.checkpoints import import_transformers
from depute.runtime.pipeline import Pipeline
from depute.tasks import encoder_decoder
from depute.tasks.base import Method, Shapes, Task, Tensors, companion, dim, is_for, named

_DEFAULT_MAX_SECONDS = 60
# transformers' pipeline uses this many beams, unless the model sets its own number.
_WHISPER_BEAMS = 5


class SpeechTask(Task):
    name, input = "automatic-speech-recognition", "audio"

    def __init__(self, model: Any, source: str, shapes: Shapes) -> None:
        super().__init__(model, source, shapes)
        self.refuse("image_size")
        transformers = import_transformers()
        self.processor = companion(transformers.AutoFeatureExtractor, source, "feature extractor")
        self.tokenizer = companion(transformers.AutoTokenizer, source, "tokenizer")
        self.rate: int = self.processor.sampling_rate

    def settings(self) -> dict[str, Any]:
        return {"sample_rate": self.rate}

    def samples(self) -> list[Any]:
        """Make a second of vowel-like sound: a gliding pitch, with moving spectral peaks."""
        time = np.arange(self.rate) / self.rate
        phase = 2 * np.pi * np.cumsum(130 + 30 * np.sin(5 * time)) / self.rate
        peaks = 4 + 2 * np.sin(9 * time), 13 + 5 * np.cos(7 * time)
        voice = sum(
            np.sin(k * phase) / (1 + (k - peak) ** 2) for k in range(1, 30) for peak in peaks
        )
        noise = np.random.default_rng(0).normal(0, 0.002, time.shape)
        return [np.float32(0.1 * voice * np.sin(3 * np.pi * time) ** 2 + noise)]


class Ctc(SpeechTask):
    driver = "ctc"

    @classmethod
    def takes(cls, model: Any) -> bool:
        return is_for(model, "ForCTC") and model.main_input_name == "input_values"

    def _normalize(self, samples: Tensor) -> Tensors:
        if not self.processor.do_normalize:
            return {"input_values": samples.clone()}
        return {
            "input_values": (samples - samples.mean()) / (samples.var(correction=0) + 1e-7).sqrt()
        }

    def methods(self) -> dict[str, Method]:
        least, most = self.shapes.length or (0, _DEFAULT_MAX_SECONDS)
        if least == most:
            raise ExportError(
                "padding changes a CTC model's answer, so give its length as a bound, such as 1..30"
            )
        sizes = {1: dim("samples", (self.rate // 10, most * self.rate))}
        frames = self.model(torch.zeros(1, self.rate)).logits.shape[1] + 2
        labels = named(lambda logits: {"labels": logits.argmax(-1)}, ["logits"])
        return {
            "preprocess": Method(named(self._normalize, ["samples"]), {"samples": sizes}),
            "forward": self.forward({"input_values": sizes}),
            "postprocess": Method(labels, {"logits": {1: dim("frames", (1, most * frames))}}),
        }

    def settings(self) -> dict[str, Any]:
        """Each label is the text of one token: nothing for the blank, and a space between words."""
        tokenizer = self.tokenizer
        texts = {tokenizer.pad_token: "", tokenizer.word_delimiter_token: " "}
        tokens = tokenizer.convert_ids_to_tokens(range(self.model.config.vocab_size))
        labels = [texts.get(x, x.lower() if tokenizer.do_lower_case else x) for x in tokens]
        return super().settings() | {"labels": labels}

    def tensors(self, sample: Any) -> Tensors:
        return {"samples": torch.as_tensor(sample)[None]}


class Whisper(SpeechTask):
    driver = "whisper"

    @classmethod
    def takes(cls, model: Any) -> bool:
        return is_for(model, "ForConditionalGeneration") and hasattr(
            model.generation_config, "no_timestamps_token_id"
        )

    def _log_mel(self) -> Any:
        size, hop = self.processor.n_fft, self.processor.hop_length
        waves = torch.fft.rfft(torch.hann_window(size, dtype=torch.float64).diag())
        basis = torch.nn.Linear(size, 2 * waves.shape[1], bias=False)
        basis.weight.data = torch.cat([waves.real, waves.imag], 1).T.float().contiguous()
        bands = torch.tensor(self.processor.mel_filters).float().repeat(2, 1)

        def levels(samples: Tensor) -> Tensors:
            power = basis(samples.unfold(1, size, hop)[:, :-1]).square()
            return {"levels": (power @ bands).clamp(min=1e-10).log10().mT.contiguous()}

        return named(levels, ["samples"], basis=basis)

    def methods(self) -> dict[str, Method]:
        self.refuse("batch")
        self.refuse("length")
        return {"preprocess": Method(self._log_mel())} | encoder_decoder.methods_of(
            self.model, {"input_features": {}}
        )

    def _own_language(self, languages: dict[str, int]) -> str | None:
        """Return the language that the model was saved to use, as a fine-tuned one often is."""
        config = self.model.generation_config
        language, task = (getattr(config, name, None) for name in ("language", "task"))
        if language is None and task is None:
            # Older checkpoints give both as the tokens at positions 1 and 2.
            pairs = (getattr(x, "forced_decoder_ids", None) for x in (config, self.model.config))
            forced = dict(next(filter(None, pairs), ()))
            language = next((k for k, token in languages.items() if token == forced.get(1)), None)
            tasks = getattr(config, "task_to_id", {})
            task = next((name for name in tasks if tasks[name] == forced.get(2)), None)
        if task == "translate":
            raise ExportError(
                'the model is saved to translate. Save it without that, and give task="translate" '
                "to the pipeline"
            )
        return language.lower().strip("<|>") if language else None

    def settings(self) -> dict[str, Any]:
        config = self.model.generation_config
        ids = getattr(config, "lang_to_id", {}) if getattr(config, "is_multilingual", True) else {}
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        languages = {token.strip("<|>"): index for token, index in ids.items()}
        languages |= {
            name: languages[code] for name, code in TO_LANGUAGE_CODE.items() if code in languages
        }
        return {
            **super().settings(),
            **encoder_decoder.generation_settings(self.model, num_beams=_WHISPER_BEAMS),
            **{f"{task}_id": index for task, index in getattr(config, "task_to_id", {}).items()},
            "hop": self.processor.hop_length,
            "window": self.processor.nb_max_frames,
            "languages": languages,
            "language": self._own_language(languages),
            "first_time_id": config.no_timestamps_token_id + 1,
            "latest_start": getattr(config, "max_initial_timestamp_index", None),
        }

    def tensors(self, sample: Any) -> Tensors:
        count, margin = self.processor.n_samples, self.processor.n_fft // 2
        padded = np.pad(np.pad(sample, (0, count))[:count], margin, "reflect")
        features = self.processor(
            sample, sampling_rate=self.rate, return_tensors="pt"
        ).input_features
        return {
            "samples": torch.tensor(padded)[None],
            "input_features": features,
        } | encoder_decoder.first_token(self.model)

    def answers(self, sample: Any, ours: Pipeline) -> tuple[Any, Any]:
        settings = {"max_new_tokens": encoder_decoder.CHECKED_TOKENS}
        got, want = (
            each(sample, generate_kwargs=dict(settings))["text"]
            for each in (ours, self.reference())
        )
        return got, want

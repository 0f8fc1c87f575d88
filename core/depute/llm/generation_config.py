"""Finds the settings of transformers' GenerationConfig that matter even when sampling is off."""

from collections.abc import Container
from typing import Any

# Each such setting, with the value at which it does nothing. Unset or empty also does nothing.
_NEUTRAL: dict[str, Any] = dict.fromkeys(
    ["repetition_penalty", "encoder_repetition_penalty", "guidance_scale"], 1
)
_NEUTRAL |= dict.fromkeys(["num_beams", "num_beam_groups", "num_return_sequences"], 1)
_NAMES = """min_length min_new_tokens stop_strings no_repeat_ngram_size bad_words_ids sequence_bias
encoder_no_repeat_ngram_size forced_bos_token_id forced_eos_token_id suppress_tokens token_healing
begin_suppress_tokens exponential_decay_length_penalty watermarking_config penalty_alpha dola_layers
constraints force_words_ids"""
_NEUTRAL |= dict.fromkeys(_NAMES.split())


def other_settings(config: Any, handled: Container[str]) -> list[str]:
    """Return the names of the settings that are in effect, and are not among the `handled`."""
    values = {name: getattr(config, name, None) for name in _NEUTRAL if name not in handled}
    return [name for name, value in values.items() if value and value != _NEUTRAL[name]]

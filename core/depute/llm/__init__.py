"""Language models: export one from transformers, and generate text from the file without torch."""

from typing import TYPE_CHECKING

from depute._lazy import lazy_exports

if TYPE_CHECKING:
    from depute.llm.decoder import Decoder
    from depute.llm.exporter import export, metadata
    from depute.llm.generation import Chat, LanguageModel, Stats, Stream, load

__all__ = ["Chat", "Decoder", "LanguageModel", "Stats", "Stream", "export", "load", "metadata"]

_NEED_TORCH = {"Decoder": ".decoder", "export": ".exporter", "metadata": ".exporter"}
__getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, ".generation") | _NEED_TORCH)

"""Exports a Hugging Face model for its whole task. Each task is one module of this folder."""

from typing import TYPE_CHECKING

from depute._lazy import lazy_exports

if TYPE_CHECKING:
    from depute.tasks.exporter import export

__all__ = ["export"]
__getattr__ = lazy_exports(__name__, {"export": ".exporter"})

"""Exports a Hugging Face model with its pre- and postprocessing, for `depute.pipeline`."""

from typing import TYPE_CHECKING

from depute._lazy import lazy_exports

if TYPE_CHECKING:
    from depute.tasks.exporter import export
    from depute.tasks.image_chat import export_image_chat

__all__ = ["export", "export_image_chat"]
__getattr__ = lazy_exports(__name__, {"export": ".exporter", "export_image_chat": ".image_chat"})

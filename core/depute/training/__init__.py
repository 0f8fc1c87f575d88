"""Training on the device. It is experimental, and only `export` needs torch."""

from typing import TYPE_CHECKING

from depute._lazy import lazy_exports
from depute.training.trainer import SGD, Adam, Trainer

if TYPE_CHECKING:
    from depute.training.exporting import export

__all__ = ["SGD", "Adam", "Trainer", "export"]

__getattr__ = lazy_exports(__name__, {"export": ".exporting"})

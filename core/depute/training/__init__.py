"""On-device training, which is experimental. Only `export` needs torch."""

from typing import TYPE_CHECKING

from depute._lazy import lazy_exports
from depute.training.trainer import SGD, Adam, Trainer

if TYPE_CHECKING:
    from depute.training.exporter import export

__all__ = ["SGD", "Adam", "Trainer", "export"]

__getattr__ = lazy_exports(__name__, {"export": ".exporter"})

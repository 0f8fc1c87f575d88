"""Training a loaded program, without torch. train.h does the work."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from depute import _native
from depute._markers import experimental
from depute.errors import InputError, LoadError
from depute.runtime.module import Module


@dataclass(frozen=True)
class SGD:
    """As torch.optim.SGD."""

    lr: float = 1e-3
    _: KW_ONLY
    momentum: float = 0.0
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Adam:
    """As torch.optim.Adam; with `decoupled_weight_decay`, as AdamW."""

    lr: float = 1e-3
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    decoupled_weight_decay: bool = False


def _settings(optimizer: SGD | Adam) -> tuple[Any, ...]:
    """The fields of depute_optimizer."""
    if isinstance(optimizer, SGD):
        return 0, optimizer.lr, optimizer.weight_decay, optimizer.momentum, 0, 0, 0
    if isinstance(optimizer, Adam):
        kind = 2 if optimizer.decoupled_weight_decay else 1
        return kind, optimizer.lr, optimizer.weight_decay, 0, *optimizer.betas, optimizer.eps
    raise InputError(f"the optimizer is {optimizer!r:.60}, not a depute.training.SGD or Adam")


@experimental
class Trainer:
    """Updates the weights of a module from `training.export`. Its `forward` sees each step."""

    def __init__(self, module: Module, optimizer: SGD | Adam) -> None:
        if not isinstance(module, Module):
            raise InputError(f"got a {type(module).__name__} to train. Give what depute.load gives")
        self._module = module
        self._native = _native.Trainer(module._native, *_settings(optimizer))
        self._lr = optimizer.lr
        self._names = list(self.weights())[: len(module.meta("gradients").outputs) - 1]

    @property
    def lr(self) -> float:
        """The learning rate, which may be set between steps."""
        return self._lr

    @lr.setter
    def lr(self, lr: float) -> None:
        self._native.set_learning_rate(lr)
        self._lr = lr

    def step(self, *inputs: Any) -> float:
        """Train on one batch, and return its loss from before the update.

        `inputs` are flat, as for `Module.run`. A step that fails changes no weight.
        """
        return float(self._native.step(inputs))

    def apply(self, gradients: Mapping[str, Any]) -> None:
        """Update the weights by gradients of the method "gradients", once summed or clipped."""
        if odd := sorted(gradients.keys() ^ set(self._names)):
            state = "has no gradient" if odd[0] in self._names else "is not trained"
            raise InputError(f'"{odd[0]}" {state}. Give one for each trained parameter')
        self._native.apply([gradients[name] for name in self._names])

    def weights(self) -> dict[str, Any]:
        """Copies of the trained parameters and of the buffers that change, named as in PyTorch."""
        if not isinstance(weights := self._module.call("weights"), dict):
            raise LoadError("the names of the file's weights are damaged. Copy or export it again")
        return weights

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write those to a .ptd file. If that fails, what was there stays whole."""
        self._native.save(os.fsencode(path))

    def load(self, path: str | os.PathLike[str]) -> None:
        """Take the weights from a file that `save` wrote, and start the optimizer afresh."""
        self._native.load(os.fsencode(path))

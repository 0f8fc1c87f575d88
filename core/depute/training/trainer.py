"""Trains a loaded program, without torch. It wraps the C API in train.h."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from depute import _native
from depute._experimental import experimental
from depute.errors import InputError, LoadError
from depute.runtime.module import Module


@dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent, with the settings and the arithmetic of torch.optim.SGD."""

    lr: float = 1e-3
    _: KW_ONLY
    momentum: float = 0.0
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Adam:
    """The settings of torch.optim.Adam or, with `decoupled_weight_decay`, of torch.optim.AdamW."""

    lr: float = 1e-3
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    decoupled_weight_decay: bool = False


def _settings(optimizer: SGD | Adam) -> tuple[Any, ...]:
    """Return the fields of the C struct depute_optimizer, in order."""
    if isinstance(optimizer, SGD):
        return 0, optimizer.lr, optimizer.weight_decay, optimizer.momentum, 0, 0, 0
    if isinstance(optimizer, Adam):
        kind = 2 if optimizer.decoupled_weight_decay else 1
        return kind, optimizer.lr, optimizer.weight_decay, 0, *optimizer.betas, optimizer.eps
    raise InputError(f"the optimizer is {optimizer!r:.60}, not a depute.training.SGD or Adam")


@experimental
class Trainer:
    """Trains a loaded `module` from `training.export`. The module's `forward` sees each update."""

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
        """Train on one batch, and return the loss from before the update.

        `inputs` are flattened, as for `Module.run`. A step that fails changes no weight.
        """
        return float(self._native.step(inputs))

    def apply(self, gradients: Mapping[str, Any]) -> None:
        """Update the weights with `gradients` by name, such as summed or clipped ones.

        `module.call("gradients", ...)` returns a batch's loss and gradients, without an update.
        """
        if odd := sorted(gradients.keys() ^ set(self._names)):
            state = "has no gradient" if odd[0] in self._names else "is not trained"
            raise InputError(f'"{odd[0]}" {state}. Give one for each trained parameter')
        self._native.apply([gradients[name] for name in self._names])

    def weights(self) -> dict[str, Any]:
        """Return copies of the trained parameters and mutable buffers, by their PyTorch names."""
        if not isinstance(weights := self._module.call("weights"), dict):
            raise LoadError("the names of the file's weights are damaged. Copy or export it again")
        return weights

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the tensors of `weights()` to a .ptd file, atomically."""
        self._native.save(os.fsencode(path))

    def load(self, path: str | os.PathLike[str]) -> None:
        """Load weights from a file that `save` wrote, and reset the optimizer's state."""
        self._native.load(os.fsencode(path))

"""Checks a training program's loss, gradients and buffers against eager autograd."""

from collections.abc import Callable, Container
from typing import Any

import torch
from torch import Tensor, nn

from depute._torch import pytree
from depute.compiler.ir.interpreter import copies
from depute.compiler.ir.method import Method
from depute.errors import AccuracyError, Error, ExportError
from depute.program import Program, view_of
from depute.runtime.module import Module, load
from depute.training.gradient_hooks import HookWatch
from depute.training.objective import copy_sharing_weights
from depute.training.trainer import SGD, Trainer
from depute.verify.failure import REMEDY
from depute.verify.tolerance import FP32, compare
from depute.verify.trials import other_sizes

# The tolerance, relative to a gradient's norm. Rounding may move an activation across zero, and a
# ReLU then changes a whole term of the gradient, which is far more than the rounding error.
_RELATIVE_TOLERANCE = 1e-2
# An added tolerance, relative to the largest norm, for gradients that should be exactly zero.
_NOISE_FLOOR = 1e-6


def check_gradients(
    program: Program,
    method: Method,
    model: nn.Module,
    chosen: Container[str],
    objective: Callable[..., Tensor],
    example: list[Any],
    tolerance: float,
) -> None:
    """Compare on the example and, for dynamic shapes, at another size and at size 1.

    A parameter that starts as zeros hides the gradients of the layers before it. So if there is
    one, the example is also compared after giving that parameter small random values.
    """
    module = load(view_of(program), verify=False)
    resized = (next(other_sizes(method, example, ones), None) for ones in (False, True))
    trials = [(inputs, False) for inputs in (example, *filter(None, resized))]
    if any(name in chosen and not p.any() for name, p in model.named_parameters()):
        trials.append((example, True))
    for index, (inputs, fills_zeros) in enumerate(trials):
        module.reset()
        eager = copy_sharing_weights(model, trained=chosen)
        if fills_zeros:
            _fill_zeros(module, eager)
        try:
            with torch.enable_grad(), HookWatch(eager) as hooks:
                expected = objective(eager, *_nested(inputs, method))
                expected.backward()
        except Exception as error:
            if index:
                continue
            raise ExportError(
                f"PyTorch cannot train on the example inputs: {type(error).__name__}: {error}"
            ) from error
        hooks.refuse_changes()
        found = (p.grad for p in eager.parameters() if p.grad is not None)
        if fills_zeros and not all(gradient.isfinite().all() for gradient in found):
            continue
        try:
            loss, gradients = module.call("gradients", *_nested(inputs, method))
        except Error as error:
            raise ExportError(f"the exported program fails: {error}") from error
        got = {"the loss": loss} | module.call("weights")
        want = {"the loss": expected.reshape(()).float()} | dict(eager.named_buffers())
        for name in filter(want.__contains__, got):
            _compare(name, got[name], want[name].detach(), max(tolerance, FP32))
        _compare_gradients(gradients, eager)


@torch.no_grad()
def _fill_zeros(module: Module, eager: nn.Module) -> None:
    """Give the same random values to the all-zero trained parameters of the file and the model."""
    trainer, generator = Trainer(module, SGD(lr=1)), torch.Generator().manual_seed(0)
    steps = {}
    for name in trainer._names:
        parameter = eager.get_parameter(name)
        noise = 0.05 * torch.randn(parameter.shape, generator=generator)
        steps[name] = torch.zeros_like(noise) if parameter.any() else noise
        parameter -= steps[name]
    trainer.apply(steps)


def _nested(inputs: list[Any], method: Method) -> Any:
    return pytree.tree_unflatten(copies(inputs), method.in_spec)[0]


def _compare(name: str, got: Any, want: Tensor, tolerance: float) -> None:
    if problem := compare(got, want, tolerance).problem:
        raise AccuracyError(f"{name} is wrong after a training pass: {problem}. {REMEDY}")


def _compare_gradients(gradients: dict[str, Any], eager: nn.Module) -> None:
    found = dict(eager.named_parameters())
    expected = {
        name: p.grad for name, p in found.items() if name in gradients or p.grad is not None
    }
    for name, want in expected.items():
        if want is None or not want.isfinite().all():
            raise AccuracyError(
                f"PyTorch gives {name} no finite gradient on the example inputs. Give typical "
                "inputs, or leave it out of `trainable`"
            )
    norms = {name: float(want.double().norm()) for name, want in expected.items()}
    # Report the last wrong parameter, since errors spread backwards from their cause.
    for name, want in reversed(expected.items()):
        error = float((torch.as_tensor(gradients.get(name, 0)).double() - want).norm())
        if not error <= _RELATIVE_TOLERANCE * norms[name] + _NOISE_FLOOR * max(norms.values()):
            raise AccuracyError(
                f"the gradient of {name} is off by {error:.3g}, where PyTorch's has the norm "
                f"{norms[name]:.3g}. {REMEDY}"
            )

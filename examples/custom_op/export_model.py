"""Export a model with a custom operator. Usage: export_model.py LIBRARY OUTPUT.pte"""

import sys

import torch

import depute


@torch.library.custom_op("example::running_max", mutates_args=())
def running_max(x: torch.Tensor, decay: float) -> torch.Tensor:
    """The eager version, which the accuracy check compares the kernel with."""
    peaks = [x.new_zeros(())]
    for value in x:
        peaks.append(torch.maximum(peaks[-1] * decay, value))
    return torch.stack(peaks[1:])


@running_max.register_fake
def _(x: torch.Tensor, decay: float) -> torch.Tensor:
    return torch.empty_like(x)


class Envelope(torch.nn.Module):
    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        return running_max(samples.abs(), 0.5) * 2  # type: ignore[no-any-return]


if __name__ == "__main__":
    depute.load_kernels(sys.argv[1])
    shapes = {"samples": {0: torch.export.Dim("length", max=4096)}}
    program = depute.export(Envelope(), (torch.randn(100),), dynamic_shapes=shapes)
    program.save(sys.argv[2])
    print(program.report)

"""One convolution with all its gradients. Compiled PyTorch would call the same oneDNN kernels."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from gaitfast import ops
from gaitfast.ops import reference

Work = Callable[[], object]


class Layer(NamedTuple):
    images: int
    coarse_channels: int
    fine_channels: int
    height: int  # of the coarse image
    width: int

    def __str__(self) -> str:
        return f"{self.images}x{self.height}x{self.width}-{self.coarse_channels}to{self.fine_channels}"


def contenders(name: str, layer: Layer) -> tuple[Work, dict[str, Work]]:
    """Ours on channels-last images, and PyTorch's in both formats. `name` is conv_down or conv_up."""
    coarse = torch.randn(layer.images, layer.coarse_channels, layer.height, layer.width)
    fine = torch.randn(layer.images, layer.fine_channels, 2 * layer.height, 2 * layer.width)
    x, grad = (coarse, fine) if name == "conv_up" else (fine, coarse)
    weight = torch.randn(layer.coarse_channels, layer.fine_channels, 4, 4)

    def with_gradients(
        op: Callable[..., torch.Tensor], images: torch.memory_format, weights: torch.memory_format
    ) -> Work:
        inputs = [
            x.clone(memory_format=images).requires_grad_(),
            weight.clone(memory_format=weights).requires_grad_(),
        ]
        output_grad = grad.to(op(*inputs).dtype, memory_format=images)
        return lambda: torch.autograd.grad(op(*inputs), inputs, output_grad)

    planar, last = torch.contiguous_format, torch.channels_last
    return with_gradients(getattr(ops, name), last, planar), {
        "eager": with_gradients(getattr(reference, name), planar, planar),
        "channels-last": with_gradients(getattr(reference, name), last, last),
    }

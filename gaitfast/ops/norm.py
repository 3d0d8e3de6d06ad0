"""Batch norm and the leaky ReLU after it as one op, on the CPU. Internal: `run_layers` calls it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from gaitfast.ops.checks import is_plain
from gaitfast.ops.cpu import norm as cpu
from gaitfast.ops.registry import register


def _empty_images(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=torch.channels_last)


def _empty_vectors(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape[1]), x.new_empty(x.shape[1])


_moments_op = register("channel_moments(Tensor x) -> (Tensor, Tensor)", cpu.moments, _empty_vectors)
# leaky_relu((x − mean) · scale + shift), where `vectors` stacks the mean, the scale and the shift.
_activate_op = register(
    "norm_activate(Tensor x, Tensor vectors, float slope) -> Tensor",
    cpu.activate,
    lambda x, *_: _empty_images(x),
)
_backward_op = register(
    "norm_activate_backward(Tensor grad, Tensor x, Tensor vectors, float slope, Tensor? inverse_variance) "
    "-> (Tensor, Tensor, Tensor)",
    cpu.activate_backward,
    lambda grad, x, *_: (_empty_images(x), *_empty_vectors(x)),
)


class _NormActivate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        mean: Tensor,
        scale: Tensor,
        shift: Tensor,
        slope: float,
        inverse_variance: Tensor | None,
    ) -> Tensor:
        vectors = torch.stack([mean, scale, shift])
        ctx.slope = slope
        ctx.save_for_backward(x, vectors, inverse_variance)
        return _activate_op(x, vectors, slope)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, vectors, inverse_variance = ctx.saved_tensors
        x_grad, scale_grad, shift_grad = _backward_op(grad, x, vectors, ctx.slope, inverse_variance)
        return x_grad, None, scale_grad, shift_grad, None, None


def can_fuse(norm: nn.BatchNorm2d, channels: int) -> bool:
    """Whether `norm_activate` covers this case. The module itself handles, or refuses, the others."""
    vectors = (norm.weight, norm.bias, norm.running_mean, norm.running_var)
    return (
        is_plain(norm, nn.BatchNorm2d)
        and norm.momentum is not None
        and norm.track_running_stats
        and all(
            v is not None and v.shape == (channels,) and v.dtype == torch.float32 and v.is_cpu
            for v in vectors
        )
    )


def norm_activate(x: Tensor, norm: nn.BatchNorm2d, slope: float) -> Tensor:
    """`leaky_relu(norm(x), slope)`, channels last, for more than one pixel. Training updates `norm`."""
    running_mean, running_var, batches = norm.running_mean, norm.running_var, norm.num_batches_tracked
    assert (
        running_mean is not None
        and running_var is not None
        and batches is not None
        and norm.momentum is not None
    )
    x = x.float().contiguous(memory_format=torch.channels_last)
    mean, variance = running_mean, running_var
    if norm.training:
        mean, variance = _moments_op(x.detach())
        count = x.numel() // x.shape[1]
        running_mean.lerp_(mean, norm.momentum)
        running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
        batches.add_(1)
    inverse_variance = (variance + norm.eps).reciprocal()
    scale = norm.weight * inverse_variance.sqrt()
    return _NormActivate.apply(x, mean, scale, norm.bias, slope, inverse_variance if norm.training else None)

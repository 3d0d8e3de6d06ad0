"""Batch norm and the leaky ReLU after it as one op, on the CPU. Internal: `run_layers` calls it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitfast.ops import torch_private
from gaitfast.ops.checks import is_plain
from gaitfast.ops.cpu import norm as cpu
from gaitfast.ops.registry import register


def _empty_images(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=torch.channels_last)


def _empty_vectors(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape[1]), x.new_empty(x.shape[1])


def _moments_reference(x: Tensor) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(x, (0, 2, 3), correction=0)
    return mean, variance


def _vectors(weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float) -> Tensor:
    """The mean, scale and shift of `(x − mean) · scale + shift`, stacked."""
    return torch.stack([mean, weight * (variance + eps).reciprocal().sqrt(), bias])


def _activate_reference(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    eps: float,
    slope: float,
    is_training: bool,
) -> Tensor:
    if is_training:  # the moments are those of x, and have its derivatives
        mean, variance = _moments_reference(x)
    mean, scale, shift = _vectors(weight, bias, mean, variance, eps)[:, :, None, None]
    return functional.leaky_relu((x - mean) * scale + shift, slope)


def _activate_backward(grad: Tensor, _: list[bool], x: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    weight, bias, mean, variance, eps, slope, is_training = rest
    vectors, inverse_variance = _vectors(weight, bias, mean, variance, eps), (variance + eps).reciprocal()
    x_grad, scale_grad, bias_grad = _backward_op(
        grad, x, vectors, slope, inverse_variance if is_training else None
    )
    return x_grad, scale_grad * inverse_variance.sqrt(), bias_grad


_moments_op = register(
    "channel_moments(Tensor x) -> (Tensor, Tensor)", cpu.moments, _empty_vectors, reference=_moments_reference
)
_activate_op = register(
    "norm_activate(Tensor x, Tensor weight, Tensor bias, Tensor mean, Tensor variance, float eps, "
    "float slope, bool is_training) -> Tensor",
    lambda x, *rest: cpu.activate(x, _vectors(*rest[:5]), rest[5]),
    lambda x, *_: _empty_images(x),
    reference=_activate_reference,
    backward=_activate_backward,
)
_backward_op = register(
    "norm_activate_backward(Tensor grad, Tensor x, Tensor vectors, float slope, Tensor? inverse_variance) "
    "-> (Tensor, Tensor, Tensor)",
    cpu.activate_backward,
    lambda grad, x, *_: (_empty_images(x), *_empty_vectors(x)),
)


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
    x = x.float()
    if not (torch_private.in_transform() or torch_private.in_forward_mode()):  # vmap knows no memory formats
        x = x.contiguous(memory_format=torch.channels_last)  # once, and not in each of three kernels
    if norm.training:
        mean, variance = _moments_op(x.detach())
        count = x.numel() // x.shape[1]
        running_mean.lerp_(mean, norm.momentum)
        running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
        batches.add_(1)
    else:  # copies, since a training call may come before this one's backward pass
        mean, variance = running_mean.clone(), running_var.clone()
    return _activate_op(x, norm.weight, norm.bias, mean, variance, norm.eps, slope, norm.training)

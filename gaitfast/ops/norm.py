"""Batch norm and the leaky ReLU after it as one op, on the CPU. Internal: `run_layers` calls it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitfast.ops import backend, torch_private
from gaitfast.ops.checks import is_plain
from gaitfast.ops.cpu import memory
from gaitfast.ops.native import native
from gaitfast.ops.registry import register

Norm = nn.BatchNorm2d | nn.SyncBatchNorm


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _empty_images(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=torch.channels_last)


def _empty_vectors(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape[1]), x.new_empty(x.shape[1])


def _moments_kernel(x: Tensor) -> tuple[Tensor, Tensor]:
    x, channels, (mean, variance) = _channels_last(x), x.shape[1], _empty_vectors(x)
    addresses = (tensor.data_ptr() for tensor in (x, mean, variance))
    native.measure_moments(backend.cpu_runtime(), x.numel() // channels, channels, *addresses)
    return mean, variance


def _moments_reference(x: Tensor) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(x, (0, 2, 3), correction=0)
    return mean, variance


def _vectors(weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float) -> Tensor:
    """Stacks the mean, scale and shift of `(x − mean) · scale + shift`, and the inverse variance."""
    inverse_variance = (variance + eps).reciprocal()
    return torch.stack([mean, weight * inverse_variance.sqrt(), bias, inverse_variance])


def _row_addresses(vectors: Tensor) -> list[int]:
    return [vectors.data_ptr() + row * vectors.shape[1] * vectors.itemsize for row in range(4)]


def _native_norm(x: Tensor, vectors: Tensor, slope: float) -> Any:
    return native.Norm(x.numel() // x.shape[1], x.shape[1], x.data_ptr(), *_row_addresses(vectors)[:3], slope)


def _activate_kernel(x: Tensor, slope: float, _: bool, *norm: Any) -> tuple[Tensor, Tensor]:
    x, vectors, y = _channels_last(x), _vectors(*norm), memory.empty(x.shape, torch.channels_last)
    native.activate(backend.cpu_runtime(), _native_norm(x, vectors, slope), y.data_ptr())
    return y, vectors


def _activate_reference(x: Tensor, slope: float, is_training: bool, *norm: Any) -> Tensor:
    weight, bias, mean, variance, eps = norm
    if is_training:  # the moments are those of x, and have its derivatives
        mean, variance = _moments_reference(x)
    mean, scale, shift, _ = _vectors(weight, bias, mean, variance, eps)[:, :, None, None]
    return functional.leaky_relu((x - mean) * scale + shift, slope)


def _backward_kernel(
    grad: Tensor, x: Tensor, slope: float, is_training: bool, vectors: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    grad, x, vectors = _channels_last(grad), _channels_last(x), vectors.contiguous()
    x_grad, (scale_grad, bias_grad) = memory.empty(x.shape, torch.channels_last), _empty_vectors(x)
    native.differentiate_norm(
        backend.cpu_runtime(),
        _native_norm(x, vectors, slope),
        grad.data_ptr(),
        _row_addresses(vectors)[3] if is_training else 0,
        *(gradient.data_ptr() for gradient in (x_grad, scale_grad, bias_grad)),
    )
    return x_grad, scale_grad.mul_(vectors[3].sqrt()), bias_grad


def _activate_backward(
    grad: Tensor, _: list[bool], x: Tensor, slope: float, is_training: bool, *rest: Any
) -> tuple[Tensor | None, ...]:
    x_grad, weight_grad, bias_grad = _backward_op(grad, x, slope, is_training, rest[-1])
    return x_grad, None, None, weight_grad, bias_grad


_moments_op = register(
    "channel_moments(Tensor x) -> (Tensor, Tensor)",
    _moments_kernel,
    _empty_vectors,
    reference=_moments_reference,
)
_activate_op = register(
    "norm_activate(Tensor x, float slope, bool is_training, Tensor weight, Tensor bias, Tensor mean, "
    "Tensor variance, float eps) -> (Tensor, Tensor)",
    _activate_kernel,
    lambda x, *_: (_empty_images(x), x.new_empty(4, x.shape[1])),
    reference=_activate_reference,
    backward=_activate_backward,
)
_backward_op = register(
    "norm_activate_backward(Tensor grad, Tensor x, float slope, bool is_training, Tensor vectors) "
    "-> (Tensor, Tensor, Tensor)",
    _backward_kernel,
    lambda grad, x, *_: (_empty_images(x), *_empty_vectors(x)),
)


def can_fuse(norm: Norm, channels: int) -> bool:
    """Whether `norm_activate` covers this case. The module itself handles, or refuses, the others."""
    vectors = (norm.weight, norm.bias, norm.running_mean, norm.running_var)
    return (
        is_plain(norm, nn.BatchNorm2d, nn.SyncBatchNorm)
        and not (norm.training and isinstance(norm, nn.SyncBatchNorm))
        and norm.momentum is not None
        and norm.track_running_stats
        and all(
            v is not None and v.shape == (channels,) and v.dtype == torch.float32 and v.is_cpu
            for v in vectors
        )
    )


def norm_activate(x: Tensor, norm: Norm, slope: float) -> Tensor:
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
        x = _channels_last(x)  # once, and not in each of three kernels
    if norm.training:
        mean, variance = _moments_op(x.detach())
        count = x.numel() // x.shape[1]
        running_mean.lerp_(mean, norm.momentum)
        running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
        batches.add_(1)
    else:  # copies, since a training call may come before this one's backward pass
        mean, variance = running_mean.clone(), running_var.clone()
    return _activate_op(x, slope, norm.training, norm.weight, norm.bias, mean, variance, norm.eps)[0]

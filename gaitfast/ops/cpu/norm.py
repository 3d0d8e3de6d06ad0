"""Launches the C++ batch norm with its activation."""

from typing import Any

import torch
from torch import Tensor

from gaitfast.ops import backend
from gaitfast.ops.cpu import memory
from gaitfast.ops.native import native


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _norm(x: Tensor, vectors: Tensor, slope: float) -> Any:
    rows = (row.data_ptr() for row in vectors)
    return native.Norm(x.numel() // x.shape[1], x.shape[1], x.data_ptr(), *rows, slope)


def _empty_images(like: Tensor) -> Tensor:
    return memory.empty(like.shape, torch.channels_last)


def moments(x: Tensor) -> tuple[Tensor, Tensor]:
    x, channels = _channels_last(x), x.shape[1]
    mean, variance = x.new_empty(channels), x.new_empty(channels)
    addresses = (tensor.data_ptr() for tensor in (x, mean, variance))
    native.measure_moments(backend.cpu_runtime(), x.numel() // channels, channels, *addresses)
    return mean, variance


def activate(x: Tensor, vectors: Tensor, slope: float) -> Tensor:
    x, vectors, y = _channels_last(x), vectors.contiguous(), _empty_images(x)
    native.activate(backend.cpu_runtime(), _norm(x, vectors, slope), y.data_ptr())
    return y


def activate_backward(
    grad: Tensor, x: Tensor, vectors: Tensor, slope: float, inverse_variance: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    grad, x, vectors = _channels_last(grad), _channels_last(x), vectors.contiguous()
    inverse_variance = None if inverse_variance is None else inverse_variance.contiguous()
    gradients = _empty_images(x), x.new_empty(x.shape[1]), x.new_empty(x.shape[1])
    native.differentiate_norm(
        backend.cpu_runtime(),
        _norm(x, vectors, slope),
        grad.data_ptr(),
        0 if inverse_variance is None else inverse_variance.data_ptr(),
        *(gradient.data_ptr() for gradient in gradients),
    )
    return gradients

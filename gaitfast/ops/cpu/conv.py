"""Launches the C++ convolution engine."""

from typing import Any

import torch
from torch import Tensor

from gaitfast.ops import backend
from gaitfast.ops.cpu import memory
from gaitfast.ops.native import native


def _dense(images: Tensor) -> Tensor:
    return images if images.is_contiguous() else images.contiguous(memory_format=torch.channels_last)


def _call(coarse: Tensor, fine: Tensor, dtype: torch.dtype) -> Any:
    sides = [part for side in (coarse, fine) for part in (side.data_ptr(), side.shape, side.is_contiguous())]
    return native.ConvCall(*sides, dtype == torch.bfloat16)


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, out: Tensor, activation: Any = None
) -> Tensor:
    """Fills `out`, which is larger than `x` to go up and smaller to go down."""
    is_up = out.shape[2] > x.shape[2]
    x, weight, bias = _dense(x), weight.contiguous(), None if bias is None else bias.contiguous()
    if out.numel():
        call = _call(x, out, dtype) if is_up else _call(out, x, dtype)
        bias_address = 0 if bias is None else bias.data_ptr()
        native.convolve(backend.cpu_runtime(), call, is_up, weight.data_ptr(), bias_address, activation)
    return out


def down_activate(
    x: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, slope: float, dtype: torch.dtype
) -> Tensor:
    scale, shift = scale.contiguous(), shift.contiguous()
    out = memory.empty((len(x), len(weight), x.shape[2] // 2, x.shape[3] // 2), torch.channels_last)
    return convolve(
        x, weight, None, dtype, out, native.Activation(slope, scale.data_ptr(), shift.data_ptr(), 0, 0)
    )


def weight_gradient(coarse: Tensor, fine: Tensor, dtype: torch.dtype) -> Tensor:
    out = memory.empty((coarse.shape[1], fine.shape[1], 4, 4))
    if not coarse.numel():
        return out.zero_()
    coarse, fine = _dense(coarse), _dense(fine)
    native.conv_weight_gradient(backend.cpu_runtime(), _call(coarse, fine, dtype), out.data_ptr())
    return out

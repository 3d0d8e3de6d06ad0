"""Every op in plain PyTorch, in the precision of its arguments: what the kernels are held to."""

from torch import Tensor
from torch.nn import functional

from gaitfast.ops.reference.crop import soft_mask_crop
from gaitfast.ops.reference.langevin import langevin
from gaitfast.ops.reference.lstm import lstm_gait_feature, lstm_identity_loss
from gaitfast.ops.reference.pool import pool_strips, pool_time

__all__ = [
    "conv_down",
    "conv_up",
    "langevin",
    "lstm_gait_feature",
    "lstm_identity_loss",
    "pool_strips",
    "pool_time",
    "soft_mask_crop",
]


def conv_down(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.conv2d(x, weight, bias, stride=2, padding=1)


def conv_up(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.conv_transpose2d(x, weight, bias, stride=2, padding=1)

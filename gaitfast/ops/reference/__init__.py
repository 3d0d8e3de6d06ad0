"""Every op in plain PyTorch, in the precision of its arguments: what the kernels are held to."""

from gaitfast.ops.reference.conv import conv_down, conv_up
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

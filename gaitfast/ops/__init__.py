"""Fused ops that take stock torch.nn modules. Needs only torch and numpy."""

from gaitfast.ops.backend import release_memory, use_backend
from gaitfast.ops.conv import conv_down, conv_up
from gaitfast.ops.crop import soft_mask_crop
from gaitfast.ops.langevin import langevin
from gaitfast.ops.lstm import LstmIdentityLoss, lstm_gait_feature, lstm_identity_loss
from gaitfast.ops.pool import pool_strips, pool_time

__all__ = [
    "LstmIdentityLoss",
    "conv_down",
    "conv_up",
    "langevin",
    "lstm_gait_feature",
    "lstm_identity_loss",
    "pool_strips",
    "pool_time",
    "release_memory",
    "soft_mask_crop",
    "use_backend",
]

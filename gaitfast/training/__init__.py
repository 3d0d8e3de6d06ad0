"""Training: one loop that every method shares."""

from gaitfast.training.launch import train
from gaitfast.training.pretraining import pretrain

__all__ = ["pretrain", "train"]

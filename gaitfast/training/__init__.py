"""Training: one loop that both methods share."""

from gaitfast.training.job import train

__all__ = ["train"]

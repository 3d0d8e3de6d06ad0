"""Training: one loop that every method shares."""

from gaitfast.training.launch import train

__all__ = ["train"]

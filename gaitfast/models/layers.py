"""Runs stock convolutional stacks through the ops."""

from torch import Tensor, nn


def run_layers(layers: nn.Sequential, x: Tensor) -> Tensor:
    return layers(x)

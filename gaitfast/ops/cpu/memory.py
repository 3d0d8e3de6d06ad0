"""Results in recycled memory."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gaitfast.ops.native import native

_RECYCLED_FLOATS = 2**19  # malloc recycles smaller blocks itself


def empty(shape: Sequence[int], layout: torch.memory_format = torch.contiguous_format) -> Tensor:
    """A float32 tensor. torch.empty would map a large one afresh, at a page fault for every 4 KiB."""
    floats = math.prod(shape)
    if floats < _RECYCLED_FLOATS:
        return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=layout)
    strides = torch.empty(shape, device="meta", memory_format=layout).stride()
    flat = torch.frombuffer(native.Scratch(floats), dtype=torch.float32, count=floats)
    return flat.as_strided_(shape, strides)  # autograd adds in place only to what owns its memory alone

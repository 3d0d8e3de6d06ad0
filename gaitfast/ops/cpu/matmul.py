"""Launches the C++ matrix product."""

import torch
from torch import Tensor

from gaitfast.ops import backend
from gaitfast.ops.cpu import memory
from gaitfast.ops.native import native


def matmul(left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
    out = memory.empty((left.shape[0], right.shape[1]))
    if not (left.numel() and right.numel()):
        return out.zero_()
    left, right = (factor if factor.T.is_contiguous() else factor.contiguous() for factor in (left, right))
    native.matmul(
        backend.cpu_runtime(),
        *out.shape,
        left.shape[1],
        *(matrix.data_ptr() for matrix in (left, right, out)),
        not left.is_contiguous(),
        not right.is_contiguous(),
        dtype == torch.bfloat16,
    )
    return out

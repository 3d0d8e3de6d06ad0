"""The matrix product of dense layers, on the CPU. Internal: `run_layers` calls it.

PyTorch's goes through MKL, which leaves AVX-512 unused on AMD's processors.
"""

from typing import Any

import torch
from torch import Tensor

from gaitfast.ops import backend
from gaitfast.ops.checks import activation_dtypes, check_tensor
from gaitfast.ops.cpu import matmul as cpu
from gaitfast.ops.registry import register


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.dtype = dtype
        ctx.save_for_backward(left, right)
        return _op(left, right, dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        left, right = ctx.saved_tensors
        left_grad = _op(grad, right.T, ctx.dtype) if ctx.needs_input_grad[0] else None
        if not ctx.needs_input_grad[1]:
            return left_grad, None, None
        # In the weight's own layout, or autograd would copy it.
        right_grad = _op(left.T, grad, ctx.dtype) if right.is_contiguous() else _op(grad.T, left, ctx.dtype).T
        return left_grad, right_grad, None


_op = register(
    "matmul(Tensor left, Tensor right, ScalarType dtype) -> Tensor",
    cpu.matmul,
    lambda left, right, dtype: left.new_empty(left.shape[0], right.shape[1]),
    _Matmul.apply,
)


def matmul(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight` in float32, for x [N, D] and weight [D, M]."""
    check_tensor("weight", weight, ("D", "M"), activation_dtypes(x), x.device)
    check_tensor("x", x, ("N", weight.shape[0]), activation_dtypes(x))
    return _op(x.float(), weight.float(), backend.operand_dtype(x.device))

"""The matrix product of dense layers, on the CPU. Internal: `run_layers` calls it.

PyTorch's goes through MKL, which leaves AVX-512 unused on AMD's processors.
"""

import torch
from torch import Tensor

from gaitfast.ops import backend
from gaitfast.ops.checks import activation_dtypes, check_tensor
from gaitfast.ops.cpu import memory
from gaitfast.ops.native import native
from gaitfast.ops.registry import register


def _kernel(left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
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


def _backward(
    grad: Tensor, needs: list[bool], left: Tensor, right: Tensor, dtype: torch.dtype
) -> tuple[Tensor | None, ...]:
    left_grad = _op(grad, right.T, dtype) if needs[0] else None
    if not needs[1]:
        return (left_grad,)
    # In the weight's own layout, or autograd would copy it.
    return left_grad, _op(left.T, grad, dtype) if right.is_contiguous() else _op(grad.T, left, dtype).T


_op = register(
    "matmul(Tensor left, Tensor right, ScalarType dtype) -> Tensor",
    _kernel,
    lambda left, right, _: left.new_empty(left.shape[0], right.shape[1]),
    reference=lambda left, right, _: left @ right,
    backward=_backward,
    backward_is_differentiable=True,
)


def matmul(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight` in float32, for x [N, D] and weight [D, M]."""
    check_tensor("weight", weight, ("D", "M"), activation_dtypes(x), x.device)
    check_tensor("x", x, ("N", weight.shape[0]), activation_dtypes(x))
    return _op(x.float(), weight.float(), backend.operand_dtype(x.device))

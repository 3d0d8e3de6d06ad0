"""The tensor cores' precisions, and the plain product for the LSTM's projections, logits and gradients."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gaitfast.ops.backend import uses_tf32

from . import tiles
from .launch import Launch, await_previous


def dot_mode(dtype: torch.dtype, layer: str, device: torch.device) -> str:
    """A kernel's DOT constant, by torch's switch for the layer that it replaces: "conv", "rnn" or "matmul".

    Where TF32 is off, three TF32 products of the operands' high and low parts give float32's accuracy.
    """
    if dtype == torch.float16:
        return "fp16"
    if device.type != "cuda":  # the interpreter, whose bfloat16 is silently wrong
        return "tf32x3"
    if dtype == torch.bfloat16:
        return "bf16"
    return "tf32" if uses_tf32(layer) else "tf32x3"


def storage_dtype(mode: str) -> torch.dtype:
    return {"fp16": torch.float16, "bf16": torch.bfloat16}.get(mode, torch.float32)


@triton.jit
def to_operand(x: tl.tensor, DOT: tl.constexpr) -> tl.tensor:
    if DOT == "fp16":
        x = x.to(tl.float16)
    elif DOT == "bf16":
        x = x.to(tl.bfloat16)
    elif DOT == "tf32":
        # Tensor cores cut the low bits off, which would shrink every product. A NaN must not carry over.
        rounded = ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
        x = tl.where(x == x, rounded, x)
    return x


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, sums: tl.tensor, DOT: tl.constexpr) -> tl.tensor:
    return tl.dot(a, b, sums, input_precision="tf32x3" if DOT == "tf32x3" else "tf32")


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    """Without libdevice, which the interpreter lacks. The series keeps small values' relative precision."""
    square = x * x
    series = x + x * square * (-1 / 3 + square * (2 / 15 + square * (-17 / 315 + square * (62 / 2835))))
    return tl.where(square < 0.0625, series, 2 * tl.sigmoid(2 * x) - 1)


@triton.jit(do_not_specialize=["accumulate"])
def matmul_kernel(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    bias: tl.tensor,
    row_sums: tl.tensor,
    scale: tl.tensor,
    accumulate: tl.tensor,
    a_rows: tl.tensor,
    a_columns: tl.tensor,
    b_rows: tl.tensor,
    b_columns: tl.tensor,
    out_rows: tl.tensor,
    out_columns: tl.tensor,
    a_stack: tl.tensor,
    a_row: tl.tensor,
    a_column: tl.tensor,
    b_stack: tl.tensor,
    b_row: tl.tensor,
    b_column: tl.tensor,
    out_stack: tl.tensor,
    out_row: tl.tensor,
    DOT: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_previous(OVERLAP)
    stack = tl.program_id(1).to(tl.int64)
    column_blocks = tl.cdiv(out_columns, BLOCK_N)
    m = (tl.program_id(0) // column_blocks).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    n = (tl.program_id(0) % column_blocks).to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    k = tl.arange(0, BLOCK_K)
    a += stack * a_stack + m * a_row + k[None, :] * a_column
    b += stack * b_stack + k[:, None] * b_row + n * b_column
    sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    a_sums = tl.zeros((BLOCK_M, BLOCK_K), tl.float32)
    for start in range(0, b_rows, BLOCK_K):
        a_block = tl.load(a, (m < a_rows) & (start + k[None, :] < a_columns), 0.0)
        b_block = tl.load(b, (start + k[:, None] < b_rows) & (n < b_columns), 0.0)
        sums = dot(to_operand(a_block, DOT), to_operand(b_block, DOT), sums, DOT)
        if row_sums is not None:
            a_sums += a_block
        a += BLOCK_K * a_column
        b += BLOCK_K * b_row

    factor = 1.0 if scale is None else tl.load(scale)
    if bias is not None:
        sums += tl.load(bias + n, n < b_columns, 0.0)
    _write(
        out + stack * out_stack + m * out_row + n,
        sums * factor,
        (m < out_rows) & (n < out_columns),
        accumulate,
    )
    if row_sums is not None:
        is_mine = (m < out_rows) & (tl.program_id(0) % column_blocks == 0)
        _write(
            row_sums + stack * out_stack + m, tl.sum(a_sums, 1, keep_dims=True) * factor, is_mine, accumulate
        )


@triton.jit
def _write(to: tl.tensor, values: tl.tensor, mask: tl.tensor, accumulate: tl.tensor) -> None:
    if accumulate:
        values += tl.load(to, mask, 0.0)
        tl.debug_barrier()  # warps that hold a copy of an element have read it before one writes it
    tl.store(to, values, mask)


def matmul(
    a: Tensor,
    b: Tensor,
    out: Tensor,
    mode: str,
    *,
    bias: Tensor | None = None,
    row_sums: Tensor | None = None,
    scale: Tensor | None = None,
    accumulate: bool = False,
) -> Launch:
    """`out = scale · (a @ b + bias)` and `row_sums = scale · a.sum(-1)`, for matrices or stacks of them.

    Sizes needn't agree: operands are zero past their edges. In a stack, `row_sums` advances as `out` does.
    """
    tile, stacks = tiles.matmul(mode), len(out) if out.dim() == 3 else 1
    a_strides, b_strides, out_strides = ((0, *matrix.stride())[-3:] for matrix in (a, b, out))
    return Launch(
        matmul_kernel,
        (tile.programs(*out.shape[-2:]), stacks),
        *(a, b, out, bias, row_sums, scale, int(accumulate)),
        *(*a.shape[-2:], *b.shape[-2:], *out.shape[-2:], *a_strides, *b_strides, *out_strides[:2]),
        DOT=mode,
        **tile.constants(),
    )

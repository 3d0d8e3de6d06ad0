"""How matrix products run on the tensor cores."""

import torch
import triton
import triton.language as tl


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
    return "tf32" if torch._C._get_fp32_precision_getter("cuda", layer) == "tf32" else "tf32x3"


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

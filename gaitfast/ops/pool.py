"""Pooling of clips of feature maps over time and over horizontal strips."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from numbers import Integral
from typing import Literal

import torch
from torch import Tensor

from gaitfast.ops import backend
from gaitfast.ops.checks import FLOATS, INTEGERS, check_range, check_tensor
from gaitfast.ops.cpu import memory
from gaitfast.ops.native import native
from gaitfast.ops.reference import pool as reference
from gaitfast.ops.registry import register

_KEEP_PIXELS = 0  # as a number of strips
_MOST_TERMS = 2**16  # of a mean, which the kernel sums in float32

# The layouts that the kernel reads: the axes of [B, C, T, H, W] in memory, outermost first.
_CHANNELS_FIRST, _FRAMES_FIRST, _CHANNELS_LAST = (0, 1, 2, 3, 4), (0, 2, 1, 3, 4), (0, 2, 3, 4, 1)


def _layout(x: Tensor) -> tuple[int, ...]:
    if x.stride(1) == 1 and x.shape[1] > 1:
        return _CHANNELS_LAST
    return _FRAMES_FIRST if x.stride(2) > x.stride(1) else _CHANNELS_FIRST


def _recycled(size: Sequence[int], layout: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """As `torch.empty_permuted`, in recycled memory."""
    strides = torch.empty_permuted(size, layout, device="meta").stride()
    floats = memory.empty([(math.prod(size) * dtype.itemsize + 3) // 4])
    return floats.view(dtype).as_strided(size, strides).detach()


def _outputs(empty: Callable[..., Tensor], x: Tensor, over_time: str, strips: int) -> tuple[Tensor, ...]:
    """The result, and the frames and pixels at which its maxima lie."""
    clips, channels, _, rows, columns = x.shape
    statistics = channels * (2 if over_time == "both" else 1)
    if strips == _KEEP_PIXELS:
        layout = (0, 2, 3, 1) if _layout(x) == _CHANNELS_LAST else (0, 1, 2, 3)
        pooled = empty((clips, channels, rows, columns), layout, dtype=torch.float32)
    else:
        pooled = empty((clips, 2 * statistics, strips), (0, 2, 1), dtype=torch.float32)
    sizes = channels * rows * columns, strips * statistics
    return pooled, *(empty((clips, size), (0, 1), dtype=torch.int32) for size in sizes)


def _launch(
    is_backward: bool, x: Tensor, lengths: Tensor | None, over_time: str, strips: int, *outputs: Tensor
) -> None:
    check_range("lengths", lengths, 1, x.shape[2])
    lengths = None if lengths is None else lengths.contiguous()
    if x.numel():
        native.pool(
            backend.cpu_runtime(),
            is_backward,
            native.Maps(
                x.data_ptr(), x.dtype == torch.bfloat16, _layout(x) == _CHANNELS_LAST, x.shape, x.stride()
            ),
            0 if lengths is None else lengths.data_ptr(),
            over_time != "mean",
            over_time != "max",
            strips or x.shape[3],
            strips == _KEEP_PIXELS,
            *(output.data_ptr() for output in outputs),
        )


def _kernel(x: Tensor, lengths: Tensor | None, over_time: str, strips: int) -> tuple[Tensor, ...]:
    outputs, layout = _outputs(_recycled, x, over_time, strips), _layout(x)
    unbroken = x[:1, :, :1].permute(layout) if layout == _CHANNELS_LAST else x[:1, :1, :1]
    if not unbroken.is_contiguous():
        x = _recycled(x.shape, layout, x.dtype).copy_(x)
    _launch(False, x, lengths, over_time, strips, *outputs)
    return outputs


def _backward_kernel(
    grad: Tensor, x: Tensor, lengths: Tensor | None, over_time: str, strips: int, *maxima: Tensor
) -> Tensor:
    if strips != _KEEP_PIXELS or _layout(x) == _CHANNELS_LAST:
        grad = grad.movedim(1, -1)
    x_grad = _recycled(x.shape, _layout(x), x.dtype)
    _launch(True, x_grad, lengths, over_time, strips, *(tensor.contiguous() for tensor in (grad, *maxima)))
    return x_grad


def _reference(x: Tensor, lengths: Tensor | None, over_time: str, strips: int) -> Tensor:
    check_range("lengths", lengths, 1, x.shape[2])
    if strips == _KEEP_PIXELS:
        return reference.pool_time(x.float(), over_time, lengths=lengths)
    return reference.pool_strips(x.float(), strips, over_time=over_time, over_strips="both", lengths=lengths)


_ARGUMENTS = "Tensor x, Tensor? lengths, str over_time, SymInt strips"
_op = register(
    f"pool({_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
    _kernel,
    lambda x, _, *rest: _outputs(partial(torch.empty_permuted, device=x.device), x, *rest),
    reference=_reference,
    backward=lambda grad, _, *rest: [_backward_op(grad, *rest)],
)
_backward_op: Callable[..., Tensor] = register(
    f"pool_backward(Tensor grad, {_ARGUMENTS}, Tensor max_frames, Tensor max_pixels) -> Tensor",
    _backward_kernel,
    lambda _, x, *__: torch.empty_permuted(x.shape, _layout(x), dtype=x.dtype, device=x.device),
)


def _check_choice(name: str, choice: str, *choices: str) -> None:
    if choice not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {choice!r}")


def _check_clips(x: Tensor, lengths: Tensor | None) -> None:
    check_tensor("x", x, ("B", "C", "T", "H", "W"), FLOATS)
    if 0 in x.shape[2:]:
        raise ValueError(f"x must have at least one frame and one pixel, not shape {list(x.shape)}")
    if lengths is not None:
        check_tensor("lengths", lengths, x.shape[:1], INTEGERS)


def _runs_natively(x: Tensor) -> bool:
    return (
        x.is_cpu
        and backend.select(x.device) in backend.INSTRUCTION_SETS
        and x.dtype in (torch.float32, torch.bfloat16)
        and max(x.shape[2], x.shape[3] * x.shape[4]) <= _MOST_TERMS
    )


def _least_common_multiple(first: int, second: int) -> int:
    """torch.compile can't trace Python 3.15's `math.lcm`."""
    multiple = first
    while multiple % second:
        multiple += first
    return multiple


def _pool(x: Tensor, lengths: Tensor | None, over_time: str, strips: int) -> Tensor:
    return _op(x, None if lengths is None else lengths.to(x.device, torch.int64), over_time, strips)[0]


def pool_time(x: Tensor, mode: Literal["max", "mean"] = "max", *, lengths: Tensor | None = None) -> Tensor:
    """Pool clips of feature maps over time: `x.max(2).values` or `x.mean(2)`. This is GaitSet's set pooling.

    Args:
        x: floats [B, C, T, H, W], with any strides. For [B, T, C, H, W], pass `x.transpose(1, 2)`.
        mode: "max" or "mean".
        lengths: integers [B] from 1 to T. Later frames are ignored, even if they are NaN.

    Returns:
        [B, C, H, W], of the type of `x`. The first of equal maxima receives the gradient.
    """
    _check_clips(x, lengths)
    _check_choice("mode", mode, "max", "mean")
    if _runs_natively(x):
        return _pool(x, lengths, mode, _KEEP_PIXELS).to(x.dtype)
    check_range("lengths", lengths, 1, x.shape[2])
    return reference.pool_time(x, mode, lengths=lengths)


def pool_strips(
    x: Tensor,
    bins: int | Sequence[int],
    *,
    over_time: Literal["max", "mean", "both"] = "max",
    over_strips: Literal["max+mean", "max", "mean", "both"] = "max+mean",
    lengths: Tensor | None = None,
) -> Tensor:
    """Pool clips of feature maps over time, and then over horizontal strips of equal height.

    With the defaults this is the head of GaitSet and GaitBase, temporal pooling followed by horizontal
    pyramid pooling. For one number of `bins` it equals:

        strips = x.max(2).values.reshape(B, C, bins, -1)
        strips.max(3).values + strips.mean(3)

    Args:
        x: floats [B, C, T, H, W], with any strides. For [B, T, C, H, W], pass `x.transpose(1, 2)`.
        bins: the number of strips, which must divide H. Several numbers, such as `[1, 2, 4, 8, 16]`, make a
            pyramid, whose levels follow one another in the result.
        over_time: "max", "mean", or "both", which gives the maxima's channels and then the means'.
        over_strips: the same choices, or "max+mean", their sum.
        lengths: integers [B] from 1 to T. Later frames are ignored, even if they are NaN.

    Returns:
        [B, C, sum(bins)], of the type of `x`. Each "both" doubles the channels. The first of equal maxima
        receives the gradient.
    """
    _check_clips(x, lengths)
    _check_choice("over_time", over_time, "max", "mean", "both")
    _check_choice("over_strips", over_strips, "max+mean", "max", "mean", "both")
    counts, rows = list(bins) if isinstance(bins, Sequence) else [bins], x.shape[3]
    if not all(isinstance(count, Integral | torch.SymInt) for count in counts):
        raise TypeError(f"bins must be an integer or a list of integers, not {bins!r}")
    if not counts or any(count < 1 or rows % count for count in counts):
        raise ValueError(f"bins must be one or more numbers that divide the {rows} rows of x, not {bins}")
    if not _runs_natively(x):
        check_range("lengths", lengths, 1, x.shape[2])
        return reference.pool_strips(x, counts, over_time=over_time, over_strips=over_strips, lengths=lengths)
    # The kernel pools the finest level, from which the others follow.
    finest = reduce(_least_common_multiple, counts)
    pooled = _pool(x, lengths, over_time, finest)
    if over_strips != "both" or len(counts) > 1:
        peaks, means = pooled.chunk(2, 1)
        pooled = reference.pool_pyramid(peaks, means, counts, over_strips)
    return (pooled if _layout(x) == _CHANNELS_LAST else pooled.contiguous()).to(x.dtype)


def _walks_kernel(x: Tensor, clip_frames: int, frame_step: int) -> Tensor:
    x, pooled = x.contiguous(), memory.empty((len(x), 2, *x.shape[2:]))
    sizes = *x.shape[:2], math.prod(x.shape[2:]), clip_frames, frame_step
    native.pool_walks(backend.cpu_runtime(), x.data_ptr(), *sizes, pooled.data_ptr())
    return pooled


_walks_op = register(
    "pool_walks(Tensor x, int clip_frames, int frame_step) -> Tensor",
    _walks_kernel,
    lambda x, *_: x.new_empty(x.shape[0], 2, *x.shape[2:]),
    reference=reference.pool_walks,
)


def pool_walks(x: Tensor, clip_frames: int, frame_step: int) -> Tensor:
    """GaitNet's pooling of whole walks over time, from [B, T, H, W, C] to float32 [B, 2, H, W, C].

    One maximum over a walk would grow with its length, past any that training saw. So the walk divides into
    clips as in training, and their maxima are averaged, each weighted by its frames. A clip that the walk's
    end cuts short takes in the last frame. The mean over all frames comes second.
    """
    if _runs_natively(x.movedim(4, 1)) and x.numel():
        return _walks_op(x.float(), clip_frames, frame_step)
    return reference.pool_walks(x, clip_frames, frame_step)

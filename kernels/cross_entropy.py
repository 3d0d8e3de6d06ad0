"""The weighted cross-entropy of GaitNet eq. 9. Row t · batch + clip belongs to step t of a clip."""

import triton
import triton.language as tl

from .launch import await_previous
from .recurrence import load_lengths


@triton.jit(do_not_specialize=["clips", "frames"])
def coefficients_kernel(
    lengths: tl.tensor,
    step_weights: tl.tensor,  # [clips, T], or None for t²
    coefficients: tl.tensor,  # [T · batch]: each row's weight in the loss
    unit: tl.tensor,  # []: gradients are carried as multiples of this
    clips: tl.tensor,
    batch: tl.tensor,
    frames: tl.tensor,
    PEAK: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One program."""
    await_previous(OVERLAP)
    largest = tl.full((BLOCK,), 1e-30, tl.float32)
    for start in range(0, frames * batch, BLOCK):
        row = start + tl.arange(0, BLOCK)
        t, clip = row // batch, row % batch
        length, _ = load_lengths(lengths, clip, clips, frames)
        if step_weights is None:
            weight = (t + 1.0) * (t + 1.0)
        else:
            weight = tl.load(step_weights + clip * frames + t, t < length, 0.0)
        weight = tl.where(t < length, weight / (tl.maximum(length, 1) * clips), 0.0)
        tl.store(coefficients + row, weight, t < frames)
        largest = tl.maximum(largest, tl.abs(weight))
    tl.store(unit, tl.max(largest) / PEAK)


@triton.jit(do_not_specialize=["clips"])
def cross_entropy_kernel(
    logits: tl.tensor,  # [rows, WIDTH], from first_row; replaced by their gradients, zero past CLASSES
    labels: tl.tensor,
    coefficients: tl.tensor,
    unit: tl.tensor,
    losses: tl.tensor,  # [T · batch]
    first_row: tl.tensor,
    clips: tl.tensor,
    batch: tl.tensor,
    CLASSES: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_previous(OVERLAP)
    logits += tl.program_id(0).to(tl.int64) * WIDTH
    row = first_row + tl.program_id(0)
    label = tl.load(labels + row % batch, row % batch < clips, 0)
    is_known = (label >= 0) & (label < CLASSES)
    coefficient = tl.where(is_known, tl.load(coefficients + row), float("nan"))
    picked = tl.load(logits + label, is_known, 0.0)

    peak, total = float("-inf"), 0.0
    for start in range(0, WIDTH, BLOCK):
        column = start + tl.arange(0, BLOCK)
        values = tl.where(column < CLASSES, tl.load(logits + column, column < WIDTH, 0.0), float("-inf"))
        # A floor, since a block of classes that a bias of −inf rules out would give inf − inf.
        new_peak = tl.maximum(tl.maximum(peak, tl.max(values)), -3e38)
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(values - new_peak))
        peak = new_peak
    tl.store(losses + row, tl.where(coefficient == 0, 0.0, coefficient * (tl.log(total) + (peak - picked))))

    coefficient /= tl.load(unit)
    for start in range(0, WIDTH, BLOCK):
        column = start + tl.arange(0, BLOCK)
        shares = tl.exp(tl.load(logits + column, column < WIDTH, 0.0) - peak) / total
        gradient = tl.where(column < CLASSES, coefficient * (shares - (column == label)), 0.0)
        tl.debug_barrier()  # every warp has read the logits that are now overwritten
        tl.store(logits + column, gradient, column < WIDTH)

"""Pooling over time and over horizontal strips."""

from collections.abc import Sequence

import torch
from torch import Tensor


def pool_time(x: Tensor, mode: str = "max", *, lengths: Tensor | None = None) -> Tensor:
    if lengths is None:
        return x.max(2).values if mode == "max" else x.mean(2)
    lengths = lengths.to(x.device)[:, None, None, None]
    is_padding = torch.arange(x.shape[2], device=x.device)[:, None, None] >= lengths[..., None]
    if mode == "max":
        return x.masked_fill(is_padding, -torch.inf).max(2).values
    total = x.masked_fill(is_padding, 0).sum(2, dtype=torch.promote_types(x.dtype, torch.float32))
    return (total / lengths).to(x.dtype)


def pool_pyramid(for_max: Tensor, for_mean: Tensor, bins: Sequence[int], over_strips: str) -> Tensor:
    """From [B, C, N] to [B, C or 2C, sum(bins)]. The maxima are of `for_max`, and the means of `for_mean`."""

    def pool(mode: str, count: int) -> Tensor:
        values = for_max if mode == "max" else for_mean
        if count == values.shape[2]:
            return values
        strips = values.unflatten(2, (count, values.shape[2] // count))
        return strips.max(3).values if mode == "max" else strips.mean(3)

    def level(count: int) -> Tensor:
        if over_strips in ("max", "mean"):
            return pool(over_strips, count)
        peaks, means = pool("max", count), pool("mean", count)
        return torch.cat([peaks, means], 1) if over_strips == "both" else peaks + means

    return torch.cat([level(count) for count in bins], 2)


def pool_strips(
    x: Tensor,
    bins: int | Sequence[int],
    *,
    over_time: str = "max",
    over_strips: str = "max+mean",
    lengths: Tensor | None = None,
) -> Tensor:
    if over_time == "both":
        maps = torch.cat([pool_time(x, mode, lengths=lengths) for mode in ("max", "mean")], 1)
    else:
        maps = pool_time(x, over_time, lengths=lengths)
    pixels = maps.flatten(2)
    return pool_pyramid(pixels, pixels, bins if isinstance(bins, Sequence) else [bins], over_strips)


def pool_walks(x: Tensor, clip_frames: int, frame_step: int) -> Tensor:
    length, span = x.shape[1], clip_frames * frame_step
    times = torch.arange((length + span - 1) // span * span, device=x.device).view(
        -1, clip_frames, frame_step
    )
    weights = (times < length).sum(1).flatten() / length
    peaks = x.index_select(1, times.flatten().clamp(max=length - 1)).unflatten(1, times.shape).amax(2)
    peak = (peaks.flatten(1, 2) * weights[:, None, None, None]).sum(1)
    return torch.stack([peak, x.mean(1, dtype=peak.dtype)], 1)

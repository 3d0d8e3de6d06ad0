"""Features that keep their place on the body: one for each row of the encoder's maps."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gaitfast import ops


def pool_clips(maps: Tensor) -> Tensor:
    """The peak and the mean over time, and of each its peak and mean along the rows.

    From [B, T, C, rows, columns] to [B, rows, 4C].
    """
    return ops.pool_strips(maps.transpose(1, 2), maps.shape[3], over_time="both", over_strips="both").mT


def pool_rows(maps: Tensor) -> Tensor:
    """The same from maps that `pool_walks` has pooled over time, [B, 2, rows, columns, C]."""
    _, _, rows, _, channels = maps.shape
    pooled = ops.pool_strips(maps.flatten(1, 2).movedim(3, 1)[:, :, None], 2 * rows, over_strips="both")
    return pooled.mT.reshape(-1, 2, rows, 2, channels).permute(0, 2, 3, 1, 4).flatten(2)


class _RowHead(nn.Module):
    def __init__(self, rows: int, channels: int, size: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(rows * 4 * channels, affine=False)
        self.weight = nn.Parameter(torch.empty(rows, 4 * channels, size))
        if not self.weight.is_meta:  # as when loading, where drawing would import torch's compiler
            self.weight.detach().normal_().div_((4 * channels) ** 0.5)

    def forward(self, pooled: Tensor) -> Tensor:
        return torch.einsum("brc,rcd->brd", self.norm(pooled.flatten(1).float()).view_as(pooled), self.weight)


class RowFeatures(nn.ModuleList):
    """Gives each pooled row of each map a linear map of its own."""

    def __init__(self, rows: Sequence[int], channels: Sequence[int], size: int) -> None:
        super().__init__(_RowHead(*shape, size) for shape in zip(rows, channels, strict=True))

    def forward(self, pooled: Sequence[Tensor]) -> Tensor:
        """From each layer's [B, rows, 4C] to [B, all rows, size]."""
        rows = torch.cat([head(layer) for head, layer in zip(self, pooled, strict=True)], 1)
        return nn.functional.normalize(rows.float(), dim=2)

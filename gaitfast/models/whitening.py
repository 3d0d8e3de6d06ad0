"""Shrinks the directions in which one person's walks differ, such as view, clothes and speed."""

import torch
from torch import Tensor, nn

DIRECTIONS = 128
FLOOR = 0.005  # of all the variance within subjects; directions with much less are left alone


def within_subjects(features: Tensor, subjects: Tensor) -> Tensor:
    """How each row of `features` [..., N, D] differs from the mean of its subject, by number."""
    same = nn.functional.one_hot(subjects).to(features)
    return features - same @ ((same / same.sum(0).clamp(min=1)).T @ features)


class LowRankWhitening(nn.Module):
    """Centres features of length 1, and whitens them by the covariance within subjects."""

    mean: Tensor  # [D]
    directions: Tensor  # [K, D], orthogonal; a row's squared length is the share that is taken out

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("directions", torch.zeros(min(DIRECTIONS, size), size))

    def forward(self, features: Tensor) -> Tensor:
        centred = features - self.mean
        return nn.functional.normalize(centred - centred @ self.directions.T @ self.directions)

    def fit(self, features: Tensor, labels: Tensor, floor: float = FLOOR) -> None:
        """`features` is [N, D], and `labels` [N] numbers the subjects."""
        within = within_subjects(features.double(), labels)
        self.mean.copy_(features.mean(0))
        self._shrink(within / (floor * within.square().sum().clamp(min=1e-12)).sqrt())

    def add(self, other: "LowRankWhitening", share: float) -> None:
        """Adds this share of the covariance that the other was fitted on, and moves as far to its mean."""
        self.mean.lerp_(other.mean, share)
        self._shrink(torch.cat([self._deviations(), share**0.5 * other._deviations()]))

    def _deviations(self) -> Tensor:
        """The inverse of `_shrink`."""
        directions = self.directions.cpu().double()
        kept = 1 - directions.square().sum(1, keepdim=True)
        return nn.functional.normalize(directions) * (kept**-2 - 1).sqrt()

    def _shrink(self, deviations: Tensor) -> None:
        """From rows whose products sum to the covariance, in units of the floor."""
        _, lengths, directions = torch.linalg.svd(deviations, full_matrices=False)
        scaled = (directions * (1 - (1 + lengths.square()).rsqrt()).sqrt()[:, None])[: len(self.directions)]
        self.directions.zero_()[: len(scaled)] = scaled


class PartWhitening(nn.Module):
    """Whitens each part of a feature by its scatter within subjects, and gives all parts one length."""

    means: Tensor  # [parts, 1, size]
    transforms: Tensor  # [parts, size, size]

    def __init__(self, parts: int, size: int, shrinkage: float) -> None:
        super().__init__()
        self.shrinkage = shrinkage
        self.register_buffer("means", torch.zeros(parts, 1, size))
        # On the CPU even while a run loads on the meta device, where `eye` would import torch's compiler.
        self.register_buffer("transforms", torch.eye(size, device="cpu").repeat(parts, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        """[N, parts · size] to rows of length 1."""
        whitened = (self._parts(features) - self.means) @ self.transforms
        return nn.functional.normalize(whitened, dim=2).transpose(0, 1).flatten(1) / len(self.means) ** 0.5

    def fit(self, features: Tensor, subjects: Tensor) -> None:
        """`subjects` numbers the owner of each row."""
        parts = self._parts(features).double()
        residuals = within_subjects(parts, subjects)
        variances, axes = torch.linalg.eigh(residuals.mT @ residuals)
        typical = variances.mean(1, keepdim=True).clamp(min=1e-12)  # 0 where nobody has two walks
        variances = torch.lerp(variances / typical, torch.ones_like(variances), self.shrinkage)
        self.means.copy_(parts.mean(1, keepdim=True))
        self.transforms.copy_(axes / variances.sqrt()[:, None] @ axes.mT)

    def _parts(self, features: Tensor) -> Tensor:
        return features.unflatten(1, (len(self.means), -1)).transpose(0, 1)

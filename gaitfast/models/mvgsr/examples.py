"""MvGSR's training examples: each is one subject seen from all the views that there are of them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gaitfast.data import Store
from gaitfast.models.mvgsr.settings import MvgsrSettings
from gaitfast.models.views import IMAGES_AT_ONCE, MISSING, Observed, group_views, read_examples
from gaitfast.models.virtual import draw_physiques, reshape_bodies

POOL = 4  # the principal components are those of images this many times smaller
SPARE_COMPONENTS, POWER_ITERATIONS = 16, 4  # of the randomised SVD
TINY = 1e-6


class ExampleTable:
    """One example for each condition of each subject, then one for each virtual subject.

    Hidden pixels are dropped as the images are read, so nothing that is learned from here can know them.

    Attributes:
        walks: [examples, views], indices into the store, or MISSING.
        subjects: [examples], the real subject behind each.
        real: how many of the examples are real.
    """

    def __init__(
        self, store: Store, indices: Sequence[int], views: Sequence[str], settings: MvgsrSettings
    ) -> None:
        self.store, self.settings = store, settings
        real = group_views(store, indices, views)
        owners = np.array([store.walks[index].subject for index in real.max(1)])

        random = np.random.default_rng(settings.seed)
        originals = np.resize(random.permutation(np.unique(owners)), settings.virtual_subjects)
        virtual = [_recombine(real[owners == subject], random) for subject in originals]
        self.walks, self.real = np.vstack([real, *virtual]), len(real)
        self.subjects = np.concatenate([owners, originals])
        self.physiques = draw_physiques(len(real), len(virtual), settings.seed)

    def __len__(self) -> int:
        return len(self.walks)

    def read(self, ids: np.ndarray) -> Observed:
        if len(ids) == 0:
            return Observed(*(tensor[:, :0] for tensor in self.read(np.zeros(1, int))))
        images, weights = read_examples(self.store, self.walks[ids], self.settings, self.settings.occlusion)
        if (virtual := torch.from_numpy(ids >= self.real)).any():
            seen = Observed(images[:, virtual], weights[:, virtual])
            images[:, virtual], weights[:, virtual] = _reshape(seen, self.physiques[ids][virtual])
        return Observed(images, weights)

    def mean_images(self) -> Tensor:
        """[views, C, 64, 64]. A hidden pixel counts as the mean of all the visible ones around its place."""
        total, count = torch.zeros(()), torch.zeros(())
        for images, weights in map(self.read, self._batches()):
            total, count = total + (images * weights).sum(1), count + weights.sum(1)
        present = torch.from_numpy(self.walks != MISSING).sum(0).view(-1, 1, 1, 1)
        if self.settings.occlusion != "none":
            total = total + (present - count) * _local_means(total, count)
        return total / present

    def principal_components(self, mean_images: Tensor) -> tuple[Tensor, float]:
        """The examples' scores [examples, d], scaled to variance 1, and the first component's variance."""
        # Filled in place: small blocks kept between the batches would stop their memory from being reused.
        centred = torch.empty(len(self), mean_images.numel() // POOL**2)
        for ids in self._batches():
            centred[ids] = _pooled_deviations(self.read(ids), mean_images)
        size = self.settings.latent_size
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed)
            rank = min(size + SPARE_COMPONENTS, *centred.shape)
            left, lengths, _ = torch.svd_lowrank(centred, rank, POWER_ITERATIONS)
        scores = torch.zeros(len(self), size)
        scores[:, : left.shape[1]] = left[:, :size] * len(self) ** 0.5
        return scores, lengths[0].item() ** 2 / len(self)

    def _batches(self) -> list[np.ndarray]:
        count = min(len(self), 1 + self.walks.size // IMAGES_AT_ONCE)
        return np.array_split(np.arange(len(self)), count)


def _recombine(rows: np.ndarray, random: np.random.Generator) -> list[int]:
    """For each view, any of the subject's walks in it."""
    seen = (column[column != MISSING] for column in rows.T)
    return [random.choice(walks) if len(walks) else MISSING for walks in seen]


def _reshape(observed: Observed, physiques: Tensor) -> Observed:
    """Gives GEIs these physiques. Each new pixel is made of visible ones, and counts as much as they do."""

    def reshaped(images: Tensor) -> Tensor:
        return reshape_bodies(images[:, :, 0].transpose(0, 1), physiques).transpose(0, 1)[:, :, None]

    images, weights = observed
    if weights.shape[-1] == 1:
        return Observed(reshaped(images), weights)
    whole, seen = reshaped(torch.ones_like(images)), reshaped(weights)
    images = reshaped(images * weights) * whole / seen.clamp(min=TINY)
    return Observed(images, seen / whole.clamp(min=TINY))


def _local_means(total: Tensor, count: Tensor) -> Tensor:
    """From sums over images. Few of them show any one pixel, so its own mean would be speckled."""

    def blurred(images: Tensor) -> Tensor:
        return nn.functional.avg_pool2d(nn.functional.avg_pool2d(images, 3, 1, 1), 3, 1, 1)

    level = total.mean((2, 3), keepdim=True) / count.mean((2, 3), keepdim=True)
    return (blurred(total) + TINY * level) / (blurred(count) + TINY)


def _pooled_deviations(observed: Observed, mean_images: Tensor) -> Tensor:
    """[B, features]: in each cell of each view, how the visible pixels differ from the mean."""

    def pooled(images: Tensor) -> Tensor:
        return nn.functional.avg_pool2d(images.flatten(0, 1), POOL).unflatten(0, images.shape[:2])

    images, weights = observed
    seen = weights if weights.shape[-1] == 1 else pooled(weights)
    deviations = pooled((images - mean_images[:, None]) * weights) / seen.clamp(min=TINY)
    return deviations.transpose(0, 1).flatten(1) * POOL

"""MvGSR's training examples: each is one subject seen from all the views that there are of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gaitfast.data import Store
from gaitfast.models.mvgsr import IMAGES_AT_ONCE, gei_tensor
from gaitfast.models.settings import MvgsrSettings
from gaitfast.training.steps import Examples
from gaitfast.training.virtual import draw_physiques, reshape_bodies

MISSING = -1
POOL = 4  # the principal components are those of images this many times smaller


class ExampleTable:
    """One example for each condition of each subject, then one for each virtual subject.

    Attributes:
        walks: [examples, views], indices into the store, or MISSING.
        subjects: [examples], the real subject behind each.
    """

    def __init__(
        self, store: Store, indices: Sequence[int], views: Sequence[str], settings: MvgsrSettings
    ) -> None:
        self.store, self.settings = store, settings
        rows: dict[tuple[str, str], list[int]] = defaultdict(lambda: [MISSING] * len(views))
        for index in indices:
            walk = store.walks[index]
            rows[walk.subject, walk.condition][views.index(walk.view)] = index
        real, owners = np.array(list(rows.values())), np.array([subject for subject, _ in rows])

        random = np.random.default_rng(settings.seed)
        originals = np.resize(random.permutation(np.unique(owners)), settings.virtual_subjects)
        virtual = [_recombine(real[owners == subject], random) for subject in originals]
        self.walks = np.vstack([real, *virtual])
        self.subjects = np.concatenate([owners, originals])
        self.physiques = draw_physiques(len(real), len(virtual), settings.seed)

    def __len__(self) -> int:
        return len(self.walks)

    def read(self, ids: np.ndarray) -> Examples:
        walks = self.walks[ids]
        present = torch.from_numpy(walks != MISSING).float()
        geis = gei_tensor(self.store.geis[walks], self.settings)
        geis = reshape_bodies(geis, self.physiques[ids]) * present[:, :, None, None]
        return Examples(
            torch.from_numpy(ids), geis.transpose(0, 1)[:, :, None].contiguous(), present.T.contiguous()
        )

    def mean_images(self) -> Tensor:
        """[views, 1, 64, 64]."""
        total = torch.zeros(())
        for batch in self._batches():
            total = total + batch.geis.sum(1)
        return total / torch.from_numpy(self.walks != MISSING).sum(0).view(-1, 1, 1, 1)

    def principal_components(self) -> tuple[Tensor, float]:
        """The examples' scores [examples, d], scaled to variance 1, and the first component's variance."""
        small, present = [], []
        for batch in self._batches():
            small.append(nn.functional.avg_pool2d(batch.geis[:, :, 0], POOL).flatten(2) * POOL)
            present.append(batch.present[:, :, None])
        images, seen = torch.cat(small, 1), torch.cat(present, 1)
        centred = (images - images.sum(1, keepdim=True) / seen.sum(1, keepdim=True)) * seen
        size = self.settings.latent_size
        left, lengths, _ = torch.linalg.svd(centred.transpose(0, 1).flatten(1), full_matrices=False)
        scores = torch.zeros(len(self), size)
        scores[:, : left.shape[1]] = left[:, :size] * len(self) ** 0.5
        return scores, lengths[0].item() ** 2 / len(self)

    def _batches(self) -> Iterator[Examples]:
        return map(self.read, np.array_split(np.arange(len(self)), 1 + len(self) // IMAGES_AT_ONCE))


def _recombine(rows: np.ndarray, random: np.random.Generator) -> list[int]:
    """For each view, any of the subject's walks in it."""
    seen = (column[column != MISSING] for column in rows.T)
    return [random.choice(walks) if len(walks) else MISSING for walks in seen]

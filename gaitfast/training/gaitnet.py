"""Trains GaitNet on pairs of clips."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.models.gaitnet import GaitNet, central_columns
from gaitfast.models.settings import GaitNetSettings
from gaitfast.training.steps import Clips, gaitnet_step
from gaitfast.training.trainer import Trainer
from gaitfast.training.virtual import draw_physiques

logger = logging.getLogger(__name__)


def pairable_walks(store: Store, indices: Sequence[int], settings: GaitNetSettings) -> list[int]:
    """The walks that fill a clip, of the subjects who have two such walks for eq. 4 to compare."""
    long_enough = [index for index in indices if store.walks[index].length >= settings.clip_frames]
    groups = [walks for walks in _by_subject(store, long_enough) if len(walks) > 1]
    if len(groups) < 2:
        raise GaitfastError(
            f"GaitNet needs two training subjects with two walks of {settings.clip_frames} frames each, and "
            f"{store.path} has {len(groups)}. The setting clip_frames lowers the length."
        )
    kept = [index for walks in groups for index in walks]
    if len(kept) < len(indices):
        logger.info(
            "Leaving out %d of %d training walks: shorter than %d frames, or their subject's only one.",
            *(len(indices) - len(kept), len(indices), settings.clip_frames),
        )
    return kept


class GaitNetTrainer(Trainer[GaitNet]):
    def __init__(self, model: GaitNet, store: Store, indices: Sequence[int]) -> None:
        super().__init__(model)
        self.store = store
        self.subjects = _by_subject(store, indices)
        self.physiques = draw_physiques(
            len(self.subjects), model.settings.virtual_subjects, model.settings.seed
        )

    def batch(self, step: int) -> Sequence[Tensor]:
        settings, random = self.model.settings, self.random(step)
        labels = np.resize(random.permutation(len(self.physiques)), settings.batch_size // 2)
        clips = [
            self._clip(index, random) for label in labels.tolist() for index in self._pair(label, random)
        ]
        t2 = random.permutation(settings.clip_frames)[: settings.decoded_frames]
        t1 = random.integers(settings.clip_frames, size=len(t2))
        batch = [torch.from_numpy(array) for array in (np.stack(clips), labels.repeat(2), t1, t2)]
        return [*batch, self.physiques[labels.repeat(2)]] if settings.virtual_subjects else batch

    def step(self, step: int, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        return gaitnet_step(self.model, self.optimizer, Clips(*batch))

    def _pair(self, label: int, random: np.random.Generator) -> tuple[int, int]:
        """Two different walks of a subject, in different conditions where the subject has several."""
        first, *others = random.permutation(self.subjects[label % len(self.subjects)]).tolist()
        condition = self.store.walks[first].condition
        return first, next((i for i in others if self.store.walks[i].condition != condition), others[0])

    def _clip(self, index: int, random: np.random.Generator) -> np.ndarray:
        settings, frames = self.model.settings, self.store.frames(index)
        start = random.integers(len(frames) - settings.clip_frames + 1)
        clip = central_columns(frames[start : start + settings.clip_frames], settings.columns)
        if settings.shuffle_colours:
            clip = clip[:, random.permutation(self.store.channels)]
        return clip[..., ::-1] if settings.mirror and random.random() < 0.5 else clip


def _by_subject(store: Store, indices: Sequence[int]) -> list[list[int]]:
    groups = defaultdict(list)
    for index in indices:
        groups[store.walks[index].subject].append(index)
    return list(groups.values())

"""A gallery's walks in memory, ready to be compared."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gaitfast.evaluation.calibration import familiarity
from gaitfast.gallery.file import FEATURE_DTYPE, EnrolledWalk
from gaitfast.models.recogniser import Recogniser

MOST_COMPARED = 500  # walks; more would tell nothing new about how alike the enrolled people are


class Roster:
    """`names` are the people, and `walks` is how many walks they have together."""

    def __init__(self, walks: Sequence[EnrolledWalk], recogniser: Recogniser) -> None:
        self.names, self.walks = sorted({walk.name for walk in walks}), len(walks)
        numbers = {name: number for number, name in enumerate(self.names)}
        self._owners = np.array([numbers[walk.name] for walk in walks])
        self._digests = np.array([walk.digest for walk in walks])
        rows = np.array([np.frombuffer(walk.feature, FEATURE_DTYPE) for walk in walks], np.float32)
        self._features = torch.from_numpy(rows).to(recogniser.device)
        self._recogniser = recogniser

    def scores(self, feature: Tensor) -> np.ndarray:
        """For each of `names`, the similarity to the nearest of their walks."""
        best = np.full(len(self.names), -1.0)
        np.maximum.at(best, self._owners, self._similarity(feature[None], self._features)[0])
        return best

    def scores_between_people(self) -> np.ndarray:
        """The similarities of walks of different people. One walk under two names is no such pair."""
        rows = np.random.default_rng(0).permutation(self.walks)[:MOST_COMPARED]
        owners, digests, features = self._owners[rows], self._digests[rows], self._features[rows]
        pairs = (owners[:, None] < owners) & (digests[:, None] != digests)
        return self._similarity(features, features)[pairs]

    def familiarity(self, landmarks: Tensor) -> float:
        return float(familiarity(self._recogniser, self._features, landmarks).mean())

    def _similarity(self, probes: Tensor, gallery: Tensor) -> np.ndarray:
        return self._recogniser.similarity(probes.to(gallery.device), gallery).clamp(-1, 1).cpu().numpy()

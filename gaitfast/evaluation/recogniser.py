"""What matching needs from a method."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from gaitfast.core.devices import autocast
from gaitfast.core.progress import Progress, silent
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.runs import Run


class FeatureStream(ABC):
    """One walk's feature while its frames arrive, in constant memory."""

    @abstractmethod
    def push(self, frames: np.ndarray, masks: np.ndarray) -> None:
        """Takes the next aligned frames as a store has them: uint8 [T, C, 64, 64] and [T, 64, 64]."""

    @abstractmethod
    def feature(self) -> Tensor:
        """The row that `Recogniser.features` gives for the frames so far, of which there must be one."""


class Recogniser(ABC):
    """A trained model as a way to describe walks and compare them."""

    scores_are_similarities = False  # whether the first of `scores` is `similarity`

    def __init__(self, device: torch.device, precision: str) -> None:
        self.device = device
        self.precision = precision
        self.run: Run | None = None  # the model's, where it came from one

    @torch.no_grad()
    def features(
        self, store: Store, indices: Sequence[int], *, batch_size: int = 64, progress: Progress = silent
    ) -> Tensor:
        """A float32 row for each of the walks, which doesn't depend on the other walks or the batch size."""
        if self.run:
            self.run.check_store(store)
        order: list[int] = []
        batches = []
        with autocast(self.device, self.precision):
            for batch in self._batches(store, indices, batch_size):
                batches.append(self._describe(store, batch))
                order += batch
                progress("Describing walks", len(order), len(indices))
        rows = {index: row for row, index in enumerate(order)}
        features = torch.cat(batches)[[rows[index] for index in indices]]
        if not features.isfinite().all():
            raise GaitfastError("The model gives features that aren't finite. Train it again.")
        return features

    @abstractmethod
    def scores(self, probes: Tensor, gallery: Tensor, sizes: Sequence[int]) -> dict[str, Tensor]:
        """Ways to score the probes, each [P, G] and higher for a better match. The method's own is first.

        The gallery's rows are several galleries one after another, of these sizes.
        """

    @abstractmethod
    def similarity(self, probes: Tensor, gallery: Tensor) -> Tensor:
        """[P, G] in [-1, 1]. Unlike `scores`, each depends on its two walks alone, so a threshold fits it."""

    @abstractmethod
    def stream(self, view: str | None = None) -> FeatureStream:
        """Starts on a walk that isn't in a store. A method that needs the view guesses one not given."""

    def illustrations(self, store: Store, indices: Sequence[int]) -> dict[str, np.ndarray]:
        """Pictures that the model generates from a few of these walks, by caption: uint8 [H, W, 3]."""
        return {}

    @abstractmethod
    def _describe(self, store: Store, indices: Sequence[int]) -> Tensor:
        """The features of one of `_batches`."""

    def _batches(self, store: Store, indices: Sequence[int], size: int) -> Iterator[Sequence[int]]:
        return (indices[start : start + size] for start in range(0, len(indices), size))

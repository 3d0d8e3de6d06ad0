"""What matching needs from a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from gaitfast.core.devices import autocast
from gaitfast.core.progress import Progress, silent
from gaitfast.data import Store
from gaitfast.errors import GaitfastError


class FeatureStream(ABC):
    """One walk's feature while its frames arrive."""

    @abstractmethod
    def push(self, frames: np.ndarray, masks: np.ndarray) -> None:
        """Takes the next aligned frames as a store has them: uint8 [T, C, 64, 64] and [T, 64, 64]."""

    @abstractmethod
    def feature(self) -> Tensor:
        """The row that `Recogniser.features` gives for the frames so far, of which there must be one."""


class Recogniser(ABC):
    """A trained model as a way to describe walks and compare them.

    Attributes:
        scores_are_similarities: whether the first of `scores` is `similarity`.
        reads_frames: whether it looks at a walk's frames, and not only at their masks.
        example_frames: if `embed` can be traced for export, a length of walk to trace it on. The tracer takes
            a size of 1 for a constant, so no axis in the network may come out as 1.
    """

    scores_are_similarities = True
    reads_frames = True
    example_frames = 0

    def __init__(self, device: torch.device, precision: str) -> None:
        self.device = device
        self.precision = precision
        self.check_store: Callable[[Store], None] = lambda store: None  # a run puts its own here

    @torch.no_grad()
    def features(
        self, store: Store, indices: Sequence[int], *, batch_size: int = 64, progress: Progress = silent
    ) -> Tensor:
        """A float32 row for each of the walks, which doesn't depend on the other walks or the batch size."""
        self.check_store(store)
        rows = {index: row for row, index in enumerate(dict.fromkeys(indices))}
        features, done = torch.empty(0), 0
        with autocast(self.device, self.precision):
            for batch in self._batches(store, list(rows), batch_size):
                described = self.describe(store, batch)
                if not described.isfinite().all():
                    raise GaitfastError("The model gives features that aren't finite. Train it again.")
                features = features if done else described.new_empty(len(rows), described.shape[1])
                features[[rows[index] for index in batch]] = described
                done += len(batch)
                progress(f"Describing {store.unit}s", done, len(rows))
        return features if len(rows) == len(indices) else features[[rows[index] for index in indices]]

    def scores(self, probes: Tensor, gallery: Tensor, sizes: Sequence[int]) -> dict[str, Tensor]:
        """Ways to score the probes, each [P, G] and higher for a better match. The method's own is first.

        The gallery's rows are several galleries one after another, of these sizes.
        """
        return {"cosine": self.similarity(probes, gallery)}

    def similarity(self, probes: Tensor, gallery: Tensor) -> Tensor:
        """[P, G] in [-1, 1]. Unlike `scores`, each depends on its two walks alone, so a threshold fits it."""
        return probes @ gallery.T

    @abstractmethod
    def embed(self, clips: Tensor, view: str | None = None) -> Tensor:
        """The features [B, D] of walks of one length, float32 [B, T, C, 64, 64] in [0, 1].

        With the default `similarity`, each has length 1. A method that needs the view guesses one not given.
        """

    def stream(self, view: str | None = None) -> FeatureStream:
        """Starts on a walk that isn't in a store. By default it keeps every frame for `embed`."""
        return _KeptFrames(self, view)

    def knows_view(self, view: str) -> bool:
        """Whether it can describe a store's walks from this view."""
        return True

    def swap_grid(
        self, store: Store, indices: Sequence[int], appearance: str | None = None, pose: str | None = None
    ) -> np.ndarray | None:
        """Some of these walkers drawn in each other's poses, uint8 [H, W, 3], if the model can draw that."""
        return None

    def describe(self, store: Store, indices: Sequence[int]) -> Tensor:
        """The features of one batch of a store's walks. By default they go through `embed` one by one."""
        features = []
        for index in indices:
            stream = self.stream(store.walks[index].view)
            stream.push(store.frames(index), store.masks(index))
            features.append(stream.feature())
        return torch.stack(features)

    def _batches(self, store: Store, indices: Sequence[int], size: int) -> Iterator[Sequence[int]]:
        return (indices[start : start + size] for start in range(0, len(indices), size))


class _KeptFrames(FeatureStream):
    def __init__(self, recogniser: Recogniser, view: str | None) -> None:
        self.recogniser, self.view = recogniser, view
        self.pieces: list[Tensor] = []

    def push(self, frames: np.ndarray, masks: np.ndarray) -> None:
        self.pieces.append(torch.tensor(frames if self.recogniser.reads_frames else masks[:, None]))

    @torch.no_grad()
    def feature(self) -> Tensor:
        clip = torch.cat(self.pieces).to(self.recogniser.device) / 255
        return self.recogniser.embed(clip[None], self.view)[0]

"""Each person's gait feature, while their sightings arrive."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
from torch import Tensor

from gaitfast.errors import GaitfastError
from gaitfast.gallery.file import FEATURE_DTYPE, EnrolledWalk
from gaitfast.gallery.model import Model
from gaitfast.models.recogniser import FeatureStream
from gaitfast.video import Sighting, TrackSummary

# Together at least one whole step, at any frame rate.
MIN_FRAMES = 15
MIN_SECONDS = 0.5
BATCH = 64  # frames that the model gets at once


class Track(TrackSummary):
    """One person's way through a video, with the gait feature of its usable frames, in constant memory."""

    def __init__(self, track: int, model: Model) -> None:
        super().__init__(track)
        self.model = model
        self._stream: FeatureStream | None = model.recogniser.stream()  # None once the track has ended
        self._waiting: list[Sighting] = []
        self._feature: Tensor | None = None
        self._hash = hashlib.sha256()

    @property
    def problem(self) -> str | None:
        """Why the walk so far can't be judged, if it can't."""
        if self.usable >= MIN_FRAMES and self.usable_seconds >= MIN_SECONDS:
            return None
        left_out = "".join(f"; {count} {fault}" for fault, count in self.faults.most_common(2))
        return (
            f"too short to judge: {self.usable} usable frames in {self.usable_seconds:.1f} s, where "
            f"{MIN_FRAMES} and {MIN_SECONDS} s are needed{left_out}"
        )

    def feature(self) -> Tensor:
        """The gait feature so far: the row that `Recogniser.features` gives for the same frames."""
        if not self.usable:
            raise GaitfastError(f"Track {self.track} has no usable frame, and so no gait feature.")
        if self._feature is None:
            self._feature = self._flushed().feature().float()
        if not self._feature.isfinite().all():
            raise GaitfastError("The model gives features that aren't finite. Train it again.")
        return self._feature.clone()

    def as_walk(self, name: str) -> EnrolledWalk:
        feature = self.feature().cpu().numpy().astype(FEATURE_DTYPE)
        return EnrolledWalk(name, self._hash.hexdigest()[:32], self.usable, feature.tobytes())

    def add(self, sighting: Sighting) -> None:
        super().add(sighting)
        if sighting.mask is not None:
            self._hash.update(sighting.mask.tobytes())
            self._waiting.append(sighting)
            self._feature = None
        if len(self._waiting) == BATCH:
            self._flushed()
        if sighting.last:
            if self.usable:
                self.feature()
            self._stream = None

    def _flushed(self) -> FeatureStream:
        assert self._stream is not None
        if self._waiting:
            masks = np.array([sighting.mask for sighting in self._waiting])
            colour = self.model.needs_colour
            self._stream.push(np.array([s.crop for s in self._waiting]) if colour else masks[:, None], masks)
            self._waiting.clear()
        return self._stream


class OpenTracks(dict[int, Track]):
    """The tracks that haven't ended, by number."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model

    def follow(self, sightings: Iterable[Sighting]) -> Iterator[Track]:
        """Hands each sighting to its track, and gives up each track as it ends."""
        for sighting in sightings:
            if sighting.track not in self:
                self[sighting.track] = Track(sighting.track, self._model)
            self[sighting.track].add(sighting)
            if sighting.last:
                yield self.pop(sighting.track)

"""From a video, a walk's silhouettes or a camera's frames to each person's gait feature."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gaitfast.core.files import PathLike
from gaitfast.core.progress import Progress
from gaitfast.data import AlignedWalk, NeedsMasks, read_walk
from gaitfast.data.store import CONTENTS
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import load_recogniser
from gaitfast.gallery.file import FEATURE_DTYPE, EnrolledWalk, model_of
from gaitfast.imaging.align import preprocessing
from gaitfast.models.recogniser import FeatureStream
from gaitfast.runs import Run, bundled
from gaitfast.runs.record import describe_differences
from gaitfast.video import PeopleFollower, Sighting, TrackSummary, VideoOptions, follow_people
from gaitfast.video.frames import Pacer
from gaitfast.video.options import DEFAULT_OPTIONS, METHODS
from gaitfast.video.sightings import NOWHERE

BATCH = 64  # frames that the model gets at once


class WalkModel:
    """A run's model, checked to suit people from videos. Unless it `needs_colour`, it is given masks."""

    def __init__(self, run: PathLike, device: str | torch.device = "auto") -> None:
        self.run = Run(run)
        in_colour = _trained_in_colour(self.run)
        self.recogniser = load_recogniser(self.run, device)
        self.needs_colour = in_colour and self.recogniser.reads_frames
        self.digest = self.run.digest()


def run_for(run: PathLike, gallery: PathLike) -> PathLike:
    """For a gallery of an earlier bundled model, "pretrained" goes on meaning that one."""
    earlier = list(bundled.NAMES)[:-1] if str(run) == bundled.PRETRAINED else []
    return next((name for name in earlier if Run(name).digest() == model_of(Path(gallery))), run)


def _trained_in_colour(run: Run) -> bool:
    """Refuses a run whose frames weren't made as people are cut out of videos and silhouettes."""
    trained = run.record.preprocessing
    content = str(trained.get("content"))
    if content in CONTENTS and content not in ("silhouette", "masked-rgb"):
        raise GaitfastError(
            f"{run.path} was trained on {CONTENTS[content]}. To enroll and identify, train a model on walks: "
            "silhouettes, videos, or frames with masks."
        )
    colour = content == "masked-rgb"
    differences = describe_differences(
        {**trained, "channels": run.record.channels},
        {**preprocessing(colour), "channels": 3 if colour else 1},
    )
    if differences:
        raise GaitfastError(
            f"The data that trained {run.path} wasn't prepared as this gaitfast aligns walks: "
            f"{'; '.join(differences)}. Prepare silhouettes or videos with it, and train on those."
        )
    return colour


class Track(TrackSummary):
    """One person's way through a video, with the gait feature of its usable frames, in constant memory."""

    def __init__(self, track: int, model: WalkModel) -> None:
        super().__init__(track)
        self.model = model
        self._stream: FeatureStream | None = model.recogniser.stream()  # None once the track has ended
        self._waiting: list[Sighting] = []
        self._feature: Tensor | None = None
        self._hash = hashlib.sha256()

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
        """What a gallery keeps of the track."""
        feature = self.feature().cpu().numpy().astype(FEATURE_DTYPE)
        return EnrolledWalk(name, self._hash.hexdigest()[:32], self.usable, feature.tobytes())

    def add(self, sighting: Sighting) -> None:
        """Takes the track's next sighting into its feature."""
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

    def __init__(self, model: WalkModel) -> None:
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


class GaitStream:
    """Follows everyone in a video and keeps each one's gait feature up to date, in constant memory.

    The features are those that `enroll` and `identify` take from the same frames in a file.

    Args:
        run: a trained model.
        options: how people are found, and where the model runs.
    """

    def __init__(self, run: PathLike, options: VideoOptions = DEFAULT_OPTIONS) -> None:
        self._open = OpenTracks(WalkModel(run, options.device))
        self._follower = PeopleFollower(options)

    @property
    def tracks(self) -> list[Track]:
        """Those in view that have a usable frame. They lag behind `push` as `PeopleFollower` does."""
        return [track for track in self._open.values() if track.usable]

    def push(
        self, frame: np.ndarray, time: float | None = None, mask: np.ndarray | None = None
    ) -> list[Track]:
        """Takes the next frame, and returns the tracks that have just ended, which the stream then forgets.

        Args:
            frame: uint8 `[H, W, 3]`, RGB, or `[H, W]`.
            time: seconds, rising; by default from `options.frame_rate`.
            mask: `[H, W]`, everybody in the frame. If the first frame has one, no masker is used.
        """
        return list(self._open.follow(self._follower.push(frame, time, mask)))

    def finish(self) -> list[Track]:
        """Ends the video, and returns the remaining tracks."""
        return list(self._open.follow(self._follower.finish()))


def read_sightings(
    source: PathLike, model: WalkModel, options: VideoOptions, progress: Progress
) -> Iterator[Sighting]:
    """A walk that comes with its masks is aligned as `prepare` would, and is track 1."""
    if not Path(source).exists():
        raise GaitfastError(f"{source} doesn't exist.")
    if options.masks not in METHODS:
        return follow_people(source, options, progress=progress)
    try:
        walk = read_walk(source, colour=None if model.needs_colour else False)
    except NeedsMasks:
        return follow_people(source, options, progress=progress)
    if model.needs_colour and walk.frames.shape[1] != 3:
        raise GaitfastError(
            f"{source} holds silhouettes, but {model.run.path} was trained on colour. Give it videos or "
            "frames with masks, or use a model that was trained on silhouettes."
        )
    return _as_sightings(walk, options.frame_rate)


def _as_sightings(walk: AlignedWalk, frame_rate: float) -> Iterator[Sighting]:
    masks = walk.frames[:, 0] if walk.masks is None else walk.masks
    pacer = Pacer()
    *others, final = (
        Sighting(1, index, index / frame_rate, NOWHERE, crop, mask, None)
        for index, (crop, mask) in enumerate(zip(walk.frames, masks, strict=True))
        if pacer.admits(index / frame_rate)
    )
    return iter([*others, replace(final, last=True)])


def nothing_to_judge(source: PathLike, problems: dict[int, str | None]) -> GaitfastError:
    """The refusal of a source whose tracks, by number, all have a problem."""
    lines = [f"Track {track} is {problem}." for track, problem in sorted(problems.items())]
    shown = lines if len(lines) <= 5 else [*lines[:4], f"So are {len(lines) - 4} more."]
    return GaitfastError("\n  ".join([f"{source} has no walk that is long enough.", *shown]))

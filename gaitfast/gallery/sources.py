"""Videos and folders of silhouettes alike, as sightings of people."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gaitfast.core.files import PathLike
from gaitfast.core.progress import Progress
from gaitfast.data import AlignedWalk, NeedsMasks, read_walk
from gaitfast.errors import GaitfastError
from gaitfast.gallery.model import Model
from gaitfast.video import Sighting, VideoOptions, follow_people
from gaitfast.video.decoding import Pacer
from gaitfast.video.following import MAX_FRAME_RATE
from gaitfast.video.options import METHODS

DEFAULT_OPTIONS = VideoOptions()
NOWHERE = (0.0, 0.0, 0.0, 0.0)  # the box of a walk that was read aligned


def read_sightings(
    source: PathLike, model: Model, options: VideoOptions, progress: Progress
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
    pacer = Pacer(1 / MAX_FRAME_RATE)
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

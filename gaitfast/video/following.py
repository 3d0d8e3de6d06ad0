"""From frames to sightings in one pass, and from a data set's video to one walk for a store."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from gaitfast.core.files import PathLike
from gaitfast.core.progress import Progress, silent
from gaitfast.errors import GaitfastError
from gaitfast.imaging import limits
from gaitfast.imaging.align import MIN_FRAMES, TOO_SHORT, assemble_walk
from gaitfast.imaging.skips import Skip
from gaitfast.imaging.walks import Outcome
from gaitfast.video.frames import Frame, Pacer, count_frames, read_frames, shrink
from gaitfast.video.judging import Judge
from gaitfast.video.masks import Masker, make_masker
from gaitfast.video.masks.background import CAMERA_MOVES, VIEW_CHANGES
from gaitfast.video.masks.supplied import SuppliedMasks, as_mask
from gaitfast.video.options import DEFAULT_OPTIONS, UnusableVideo, VideoOptions, empty_room_beside
from gaitfast.video.sightings import Sighting, cut_out, in_view_at_once
from gaitfast.video.tracking import Tracker, Trail

NOBODY = "nobody was found in it"

MAX_RIVAL = 0.6  # of the walker's prominence that a passer-by may have
SEVERAL = "several people walk in it, and none stands out"


def follow_people(
    source: PathLike, options: VideoOptions = DEFAULT_OPTIONS, *, progress: Progress = silent
) -> Iterator[Sighting]:
    """Yields every person in every frame, in constant memory.

    Each track's sightings come in order, in bursts, and tracks take turns.

    Args:
        source: a video file, or a folder of frames.
        options: how people are found.
        progress: is called with the stage, the frames done and their total.

    Raises:
        UnusableVideo: maybe after some sightings, as when the camera moves midway; or at the end, if
            nobody was found.
    """
    total = count_frames(source)
    if options.models_background and options.background is None:
        options = replace(options, background=empty_room_beside(Path(source)))
    masker = make_masker(options, Path(source))
    frames = partial(read_frames, source, frame_rate=options.frame_rate)
    pipeline, done = _Pipeline(masker), 0
    try:
        if masker.preview_seconds:
            # Reading the start twice costs less than holding it.
            with closing(frames()) as start:
                masker.preview(_opening(_thinned(start), masker.preview_seconds))
        with closing(frames()) as video:
            for frame in _thinned(video):
                yield from pipeline.process(frame)
                done = frame.index + 1
                progress("Following people", done, max(total, done + 1))
        yield from pipeline.finish()
        progress("Following people", done, done)
        if not pipeline.found_anyone:
            raise UnusableVideo(NOBODY, _explain_nobody(pipeline.rejected, options))
    except UnusableVideo as error:
        error.source = error.source or source
        raise


class PeopleFollower:
    """`follow_people` for frames that arrive one by one. It gives the same sightings, in constant memory.

    A sighting comes out up to 44 frames after its frame went in. Without `options.background`, the
    background model also holds the first 4 seconds back, to learn the scene from them.
    """

    def __init__(self, options: VideoOptions = DEFAULT_OPTIONS) -> None:
        self._options = options
        self._pipeline: _Pipeline | None = None
        self._pacer = Pacer()
        self._waiting: list[Frame] | None = []  # None once the masker has had its preview
        self._last: Frame | None = None
        self._has_finished = False

    def push(
        self, frame: np.ndarray, time: float | None = None, mask: np.ndarray | None = None
    ) -> list[Sighting]:
        """Takes the next frame, and returns the sightings that are ready.

        Args:
            frame: uint8 `[H, W, 3]`, RGB, or `[H, W]`. It is copied, so the caller may reuse it.
            time: seconds, rising; by default from `options.frame_rate`.
            mask: `[H, W]`, everybody in the frame. If the first frame has one, no masker is used.
        """
        self._last = current = self._checked(np.asarray(frame), time, mask)
        if self._pipeline is None:
            self._pipeline = _Pipeline(make_masker(self._options) if mask is None else SuppliedMasks())
        if not self._pacer.admits(current.time):
            return []
        if self._waiting is None:
            return self._pipeline.process(current)
        self._waiting.append(current)
        has_enough = current.time - self._waiting[0].time >= self._pipeline.masker.preview_seconds
        return self._catch_up(self._pipeline) if has_enough else []

    def finish(self) -> list[Sighting]:
        """Ends the video, and returns the remaining sightings."""
        pipeline, self._pipeline, self._has_finished = self._pipeline, None, True
        return [] if pipeline is None else self._catch_up(pipeline) + pipeline.finish()

    def _catch_up(self, pipeline: "_Pipeline") -> list[Sighting]:
        waiting, self._waiting = self._waiting or [], None
        if waiting and pipeline.masker.preview_seconds:
            pipeline.masker.preview(_opening(waiting, pipeline.masker.preview_seconds))
        return [sighting for frame in waiting for sighting in pipeline.process(frame)]

    def _checked(self, pixels: np.ndarray, time: float | None, mask: np.ndarray | None) -> Frame:
        if self._has_finished:
            raise GaitfastError("This video has finished. Start another PeopleFollower.")
        is_picture = pixels.ndim >= 2 and pixels.shape[2:] in ((), (1,), (3,)) and pixels.size
        if pixels.dtype != np.uint8 or not is_picture:
            raise GaitfastError(
                f"A frame must be uint8 [H, W, 3] or [H, W], not {pixels.dtype} {list(pixels.shape)}."
            )
        last, shape = self._last, pixels.shape[:2]
        index = 0 if last is None else last.index + 1
        time = index / self._options.frame_rate if time is None else float(time)
        if not math.isfinite(time) or (last is not None and time <= last.time):
            raise GaitfastError(f"Times must be finite and rise, but frame {index} has {time}.")
        if last is not None and shape != last.shape:
            raise GaitfastError(f"Frames must keep the shape {list(last.shape)}, but one has {list(shape)}.")
        small = shrink(pixels)
        working = small.copy() if small.shape[2:] == (3,) else cv2.cvtColor(small, cv2.COLOR_GRAY2RGB)
        return Frame(index, time, shape, working.view, mask=None if mask is None else as_mask(mask))


class _Pipeline:
    def __init__(self, masker: Masker) -> None:
        self.masker = masker
        self.found_anyone = False
        self.rejected: Counter[str | None] = Counter()  # the frames of all that was no person, by fault
        self._tracker = Tracker()
        self._judges: dict[Trail, Judge] = {}
        self._numbers = count(1)

    def process(self, frame: Frame) -> list[Sighting]:
        found, ended = self._tracker.step(cut_out(frame, self.masker.find(frame)), frame.time)
        sightings = self._close(ended)
        for trail, raw in found.items():
            if trail not in self._judges:
                shape = frame.working.shape[:2]
                scale = np.tile(np.divide(frame.shape, shape)[::-1], 2)
                self._judges[trail] = Judge(self._numbers, shape, scale)
            sightings += self._judges[trail].add(raw)
        return sightings

    def finish(self) -> list[Sighting]:
        self.masker.finish()
        return self._close(self._tracker.trails)

    def _close(self, trails: list[Trail]) -> list[Sighting]:
        sightings = []
        for trail in trails:
            judge = self._judges.pop(trail)
            sightings += judge.finish(held_two=trail.held_two)
            if judge.number is None:
                self.rejected += judge.faults
            else:
                self.found_anyone = True
        return sightings


def _thinned(frames: Iterable[Frame]) -> Iterator[Frame]:
    pacer = Pacer()
    return (frame for frame in frames if pacer.admits(frame.time))


def _opening(frames: Iterable[Frame], seconds: float) -> Iterator[Frame]:
    start = math.inf
    for frame in frames:
        start = min(start, frame.time)
        if frame.time - start >= seconds:
            return
        yield frame


def _explain_nobody(rejected: Counter[str | None], options: VideoOptions) -> str:
    if not rejected and options.models_background:
        return "Nothing of a person's size moves in it. Someone who stands all the time isn't seen."
    if not rejected:
        return "Its masks show nothing of a person's size."
    ((fault, _),) = rejected.most_common(1)
    if fault is None or rejected.total() < 10:
        return "Whatever appears is in view for too short a time to judge."
    return f"What does appear is {fault} in most frames. A walker must be in view from head to foot."


@dataclass
class _Candidate:
    usable: list[Sighting] = field(default_factory=list)
    faults: list[tuple[int, str]] = field(default_factory=list)

    @property
    def prominence(self) -> float:
        """The subject of a data set's video is the one who is large in the picture for long."""
        return sum(sighting.box[3] - sighting.box[1] for sighting in self.usable)

    @property
    def start(self) -> float:
        return self.usable[0].time

    @property
    def end(self) -> float:
        return self.usable[-1].time


def align_video(
    labels: tuple[str, str, str],
    source: PathLike,
    options: VideoOptions = DEFAULT_OPTIONS,
    *,
    where: str | None = None,
    colour: bool = True,
) -> Outcome:
    """Aligns the main walker of a video file or a folder of frames. A bad video is a skip, not an error.

    Args:
        labels: the walk's subject, condition and view.
        where: the video's name in skips.
        colour: False gives silhouettes.
    """
    where = str(source) if where is None else where
    try:
        walker, others = _main_walker(source, options)
    except UnusableVideo as error:
        cure = " (try --masks maskrcnn or detr-sam)" * (error.cause in (CAMERA_MOVES, VIEW_CHANGES))
        return None, [Skip("walk", where, error.cause + cure)]
    skips = [Skip("frame", f"{where}, frame {frame + 1}", fault) for frame, fault in walker.faults]
    skips += [Skip("track", where, "not the main walker of its video")] * others
    if len(walker.usable) < MIN_FRAMES:
        return None, [*skips, Skip("walk", where, TOO_SHORT)]
    masks = np.array([sighting.mask for sighting in walker.usable])
    crops = np.array([sighting.crop for sighting in walker.usable]) if colour else None
    return assemble_walk(labels, masks, crops), skips


def _main_walker(source: PathLike, options: VideoOptions) -> tuple[_Candidate, int]:
    """The most prominent track, and how many others there are."""
    tracks: defaultdict[int, _Candidate] = defaultdict(_Candidate)
    for held, sighting in enumerate(follow_people(source, options)):
        if held >= limits.MAX_WALK_FRAMES:
            raise UnusableVideo(f"it is past the limit of {limits.MAX_WALK_FRAMES:,} frames a walk")
        if sighting.fault is None:
            tracks[sighting.track].usable.append(sighting)
        else:
            tracks[sighting.track].faults.append((sighting.frame, sighting.fault))
    walker, *others = sorted(tracks.values(), key=lambda track: -track.prominence)
    rival = MAX_RIVAL * walker.prominence
    if any(other.prominence > rival and in_view_at_once(other, walker) for other in others):
        raise UnusableVideo(SEVERAL)
    return walker, len(others)

"""From frames to sightings in one pass, and from a data set's video to one walk for a store."""

import math
from collections import Counter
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
from gaitfast.video.masks import make_masker
from gaitfast.video.masks.background import CAMERA_MOVES, BackgroundModel
from gaitfast.video.masks.supplied import SuppliedMasks, as_mask
from gaitfast.video.masks.windows import Finder, MaskerFinder
from gaitfast.video.options import DEFAULT_OPTIONS, UnusableVideo, VideoOptions, empty_room_beside
from gaitfast.video.sightings import Sighting, TrackSummary
from gaitfast.video.tracking import Tracker, Trail

NOBODY = "nobody was found in it"

MAX_RIVAL = 0.6  # of the walker's prominence, or height, that a passer-by may have
SEVERAL = "several people walk in it, and none stands out"
_CURES = {CAMERA_MOVES: " (try --masks maskrcnn or detr-sam)", NOBODY: " (it may be rotated)"}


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
        UnusableVideo: maybe after some sightings, as when the file is damaged midway; or at the end, if
            nobody was found.
    """
    total = count_frames(source)
    if options.models_background and options.background is None:
        options = replace(options, background=empty_room_beside(Path(source)))
    finder = _make_finder(options, Path(source))
    frames = partial(read_frames, source, frame_rate=options.frame_rate)
    pipeline, done = _Pipeline(finder), 0
    try:
        if finder.preview_seconds:
            # Reading the start twice costs less than holding it.
            with closing(frames()) as start:
                finder.preview(_opening(_thinned(start), finder.preview_seconds))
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
            self._pipeline = _Pipeline(
                _make_finder(self._options) if mask is None else MaskerFinder(SuppliedMasks())
            )
        if not self._pacer.admits(current.time):
            return []
        if self._waiting is None:
            return self._pipeline.process(current)
        self._waiting.append(current)
        has_enough = current.time - self._waiting[0].time >= self._pipeline.finder.preview_seconds
        return self._catch_up(self._pipeline) if has_enough else []

    def finish(self) -> list[Sighting]:
        """Ends the video, and returns the remaining sightings."""
        pipeline, self._pipeline, self._has_finished = self._pipeline, None, True
        return [] if pipeline is None else self._catch_up(pipeline) + pipeline.finish()

    def _catch_up(self, pipeline: "_Pipeline") -> list[Sighting]:
        waiting, self._waiting = self._waiting or [], None
        if waiting and pipeline.finder.preview_seconds:
            pipeline.finder.preview(_opening(waiting, pipeline.finder.preview_seconds))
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


def _make_finder(options: VideoOptions, source: Path | None = None) -> Finder:
    if options.models_background:
        return BackgroundModel(options.background)
    return MaskerFinder(make_masker(options, source))


class _Pipeline:
    def __init__(self, finder: Finder) -> None:
        self.finder = finder
        self.found_anyone = False
        self.rejected: Counter[str | None] = Counter()  # the frames of all that was no person, by fault
        self._tracker = Tracker()
        self._judges: dict[Trail, Judge] = {}
        self._numbers = count(1)

    def process(self, frame: Frame) -> list[Sighting]:
        people = self.finder.find(frame, self._tracker.expected(frame.time))
        found, ended = self._tracker.step(people, frame.time)
        sightings = []
        for trail, raw in found.items():
            if trail not in self._judges:
                shape = frame.working.shape[:2]
                scale = np.tile(np.divide(frame.shape, shape)[::-1], 2)
                self._judges[trail] = Judge(self._numbers, shape, scale)
            sightings += self._judges[trail].add(raw)
        return sightings + self._close(ended)

    def finish(self) -> list[Sighting]:
        sightings = self._close(self._tracker.trails)
        self.finder.finish(self.found_anyone)
        return sightings

    def _close(self, trails: list[Trail]) -> list[Sighting]:
        sightings = []
        for trail in trails:
            judge = self._judges.pop(trail)
            sightings += judge.finish()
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
    fault = rejected.most_common(1)[0][0] if rejected.total() >= 10 else None
    if fault is not None:
        seen = f"What does appear is {fault} in most frames. A walker must be seen whole and alone."
    elif options.models_background:
        seen = "Nobody upright moves in it for long enough to judge, and someone who never moves isn't seen."
    else:
        seen = "Its masks show nobody upright for long enough to judge."
    return f"{seen} If the video is rotated, so that people lie on their side in it, turn it upright."


@dataclass
class _Candidate(TrackSummary):
    sightings: list[Sighting] = field(default_factory=list)

    @property
    def prominence(self) -> float:
        """The subject of a data set's video is the one who is large in the picture for long."""
        return sum(each.box[3] - each.box[1] for each in self.sightings if each.fault is None)


def align_video(
    labels: tuple[str, str, str],
    source: PathLike,
    options: VideoOptions = DEFAULT_OPTIONS,
    *,
    where: str | None = None,
    colour: bool = True,
) -> Outcome:
    """Aligns every pass of a video's main walker, as one walk. A bad video is a skip, not an error.

    Args:
        labels: the walk's subject, condition and view.
        source: a video file, or a folder of frames.
        where: the video's name in skips.
        colour: False gives silhouettes.
    """
    where = str(source) if where is None else where
    try:
        sightings, others = _main_walker(source, options)
    except UnusableVideo as error:
        return None, [Skip("walk", where, error.cause + _CURES.get(error.cause, ""))]
    skips = [
        Skip("frame", f"{where}, frame {each.frame + 1}", each.fault) for each in sightings if each.fault
    ]
    skips += [Skip("track", where, "not the main walker of its video")] * others
    usable = [sighting for sighting in sightings if sighting.fault is None]
    if len(usable) < MIN_FRAMES:
        return None, [*skips, Skip("walk", where, TOO_SHORT)]
    masks = np.array([sighting.mask for sighting in usable])
    crops = np.array([sighting.crop for sighting in usable]) if colour else None
    return assemble_walk(labels, masks, crops), skips


def _main_walker(source: PathLike, options: VideoOptions) -> tuple[list[Sighting], int]:
    """The sightings of the most prominent track and of its other passes, and how many tracks are left."""
    tracks: dict[int, _Candidate] = {}
    for held, sighting in enumerate(follow_people(source, options)):
        if held >= limits.MAX_WALK_FRAMES:
            raise UnusableVideo(f"it is past the limit of {limits.MAX_WALK_FRAMES:,} frames a walk")
        track = tracks.setdefault(sighting.track, _Candidate(sighting.track))
        track.add(sighting)
        track.sightings.append(sighting)
    main, *others = sorted(tracks.values(), key=lambda track: -track.prominence)
    passes = [main]
    for walk in (other for other in others if not other.problem):
        rival = next((each for each in passes if each.walks_beside(walk)), None)
        if rival and walk.prominence > MAX_RIVAL * rival.prominence:
            raise UnusableVideo(SEVERAL)
        if not rival and walk.prominence * main.usable > MAX_RIVAL * main.prominence * walk.usable:
            passes.append(walk)
    passes.sort(key=lambda track: track.start)
    return [sighting for track in passes for sighting in track.sightings], len(tracks) - len(passes)

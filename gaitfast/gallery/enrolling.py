"""Adds someone's walks to a gallery, and nobody else's."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import torch

from gaitfast.core.files import PathLike
from gaitfast.core.progress import Progress, silent
from gaitfast.errors import GaitfastError
from gaitfast.evaluation.calibration import is_calibrated, load_calibration
from gaitfast.gallery.file import add_walks, check_destination, clean_name
from gaitfast.gallery.threshold import Roster, threshold_for_pair
from gaitfast.gallery.tracks import OpenTracks, Track, WalkModel, nothing_to_judge, read_sightings
from gaitfast.video import Sighting, VideoOptions
from gaitfast.video.options import DEFAULT_OPTIONS
from gaitfast.video.sightings import in_view_at_once

logger = logging.getLogger(__name__)

MIX_UP_RATE = 0.005  # how often two people who walk one after the other may pass for one
MOST_LISTED = 8


@dataclass(frozen=True)
class Enrolment:
    """How many walks `enroll` has `added` to a name, and how many were `known` under it already."""

    name: str
    added: int
    known: int


def enroll(
    run: PathLike,
    gallery: PathLike,
    name: str,
    sources: PathLike | Sequence[PathLike],
    *,
    tracks: Collection[int] = (),
    options: VideoOptions = DEFAULT_OPTIONS,
    progress: Progress = silent,
) -> Enrolment:
    """Adds someone's walks to a gallery: those of every source, or none.

    A walk that the person already has isn't added twice, and one that someone else has is refused.

    Args:
        run: a trained model.
        gallery: the gallery file, which is made if there is none.
        name: the person's. A name that is in the gallery gains walks.
        sources: videos, folders of frames, or folders of one walk's silhouettes.
        tracks: the person's, by number, in a single source that shows other people too.
        options: how people are found, and where the model runs.
        progress: is called with the stage, the frames done and their total.
    """
    sources = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    _check_sources(sources, tracks, options)
    path, name, model = Path(gallery), clean_name(name), WalkModel(run, options.device)
    check_destination(path, model.digest)
    walks = [
        track.as_walk(name)
        for source in sources
        for track in _own_tracks(source, read_sightings(source, model, options, progress), model, tracks)
    ]
    added = add_walks(path, model.digest, walks)
    return Enrolment(name, len(added), len(walks) - len(added))


def _check_sources(sources: Sequence[PathLike], tracks: Collection[int], options: VideoOptions) -> None:
    if not sources:
        raise GaitfastError("Give at least one source to enroll.")
    if len(sources) > 1 and tracks:
        raise GaitfastError("--track picks from one video. Enroll the sources one at a time.")
    if len(sources) > 1 and options.has_own_masks:
        raise GaitfastError("Your own --masks belong to one video. Enroll the sources one at a time.")


def _own_tracks(
    source: PathLike, sightings: Iterable[Sighting], model: WalkModel, picked: Collection[int]
) -> list[Track]:
    """The tracks to enroll: those picked, or else all that are long enough, if they are one person's."""
    if picked:
        sightings = _only(picked, sightings, source)
    tracks = sorted(OpenTracks(model).follow(sightings), key=lambda track: track.track)
    for first, second in combinations(tracks, 2):
        if in_view_at_once(first, second) and picked:
            raise GaitfastError(
                f"Tracks {first.track} and {second.track} of {source} are in view at once, so they are two "
                "people. Pick one."
            )
        if in_view_at_once(first, second):
            raise _choice_needed(f"{source} shows several people at once.", source, tracks)
    walks = [track for track in tracks if not track.problem]
    if not walks:
        raise nothing_to_judge(source, {track.track: track.problem for track in tracks})
    if not picked and not _are_one_person(walks, model):
        doubt = f"{source} shows walks one after another, which may be of different people."
        raise _choice_needed(doubt, source, tracks)
    for track in tracks:
        if track.problem:
            logger.warning("Track %d of %s is left out. It is %s.", track.track, source, track.problem)
    return walks


def _only(picked: Collection[int], sightings: Iterable[Sighting], source: PathLike) -> Iterator[Sighting]:
    count = 0
    for sighting in sightings:
        count = max(count, sighting.track)
        if sighting.track in picked:
            yield sighting
    if missing := [number for number in picked if not 1 <= number <= count]:
        raise GaitfastError(f"{source} has no track {missing[0]}. Its tracks go from 1 to {count}.")


def _are_one_person(walks: Sequence[Track], model: WalkModel) -> bool:
    if len(walks) == 1 or not is_calibrated(model.run):
        return len(walks) == 1
    roster = Roster([walk.as_walk("") for walk in walks], model.recogniser)
    threshold = threshold_for_pair(load_calibration(model.run), MIX_UP_RATE, roster)
    features = torch.stack([walk.feature() for walk in walks])
    return bool((model.recogniser.similarity(features, features) > threshold).all())


def _choice_needed(cause: str, source: PathLike, tracks: Sequence[Track]) -> GaitfastError:
    lines = [
        f"track {track.track}: {track.start:.1f} s to {track.end:.1f} s, {track.usable} usable frames"
        for track in tracks[:MOST_LISTED]
    ]
    lines += [f"and {len(tracks) - MOST_LISTED} more"] if len(tracks) > MOST_LISTED else []
    cure = (
        f"Pick the person with --track N, once for each of their tracks. `gaitfast track {source} --annotate "
        "tracks.mp4` shows who is who."
    )
    return GaitfastError("\n  ".join([f"{cause} {cure}", *lines]))

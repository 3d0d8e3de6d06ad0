"""Adds someone's walks to a gallery, and nobody else's."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from scipy.cluster.hierarchy import cut_tree, linkage
from torch import Tensor

from gaitfast.core.files import PathLike
from gaitfast.core.progress import Progress, silent
from gaitfast.errors import GaitfastError
from gaitfast.evaluation.calibration import load_calibration
from gaitfast.gallery.file import add_walks, check_destination, clean_name
from gaitfast.gallery.tracks import OpenTracks, Track, WalkModel, nothing_to_judge, read_sightings, run_for
from gaitfast.video import Sighting, VideoOptions
from gaitfast.video.options import DEFAULT_OPTIONS

logger = logging.getLogger(__name__)

# Two groups of walks are two people's if this share of strangers is more alike than they are.
APART_IN_A_VIDEO = 0.3
APART_IN_ANY_SCENE = 0.8  # other clothes or another view make one person less alike, too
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
    path, name, model = Path(gallery), clean_name(name), WalkModel(run_for(run, gallery), options.device)
    check_destination(path, model.digest)
    found = [
        (source, _walks_in(source, read_sightings(source, model, options, progress), model, tracks))
        for source in sources
    ]
    walks = [track.as_walk(name) for _, own in found for track in own]
    if len(walks) > 1 and not tracks:
        _refuse_two_people(found, model)
    added = add_walks(path, model.digest, walks)
    return Enrolment(name, len(added), len(walks) - len(added))


def _check_sources(sources: Sequence[PathLike], tracks: Collection[int], options: VideoOptions) -> None:
    if not sources:
        raise GaitfastError("Give at least one source to enroll.")
    if len(sources) > 1 and tracks:
        raise GaitfastError("--track picks from one video. Enroll the sources one at a time.")
    if len(sources) > 1 and options.has_own_masks:
        raise GaitfastError("Your own --masks belong to one video. Enroll the sources one at a time.")


def _walks_in(
    source: PathLike, sightings: Iterable[Sighting], model: WalkModel, picked: Collection[int]
) -> list[Track]:
    """Among the picked tracks, or else all. A track that is too short to judge counts as nobody."""
    if picked:
        sightings = _only(picked, sightings, source)
    tracks = sorted(OpenTracks(model).follow(sightings), key=lambda track: track.track)
    walks = [track for track in tracks if not track.problem]
    if not walks:
        raise nothing_to_judge(source, {track.track: track.problem for track in tracks})
    for first, second in combinations(walks, 2):
        if first.walks_beside(second) and picked:
            raise GaitfastError(
                f"Tracks {first.track} and {second.track} of {source} are in view at once, so they are two "
                "people. Pick one."
            )
        if first.walks_beside(second):
            raise _choice_needed(f"{source} shows several people at once.", source, walks)
    for track in tracks:
        if track.problem and picked:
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


def halves(scores: Tensor) -> tuple[np.ndarray, float]:
    """Parts walks into two groups. Gives those in the first walk's, and the mean score between the two."""
    distances = 1 - scores.cpu().numpy()[np.triu_indices(len(scores), 1)]
    tree = linkage(distances.clip(0), "average")
    groups = cut_tree(tree, 2)[:, 0]
    return groups == groups[0], 1 - tree[-1, 2]


def _refuse_two_people(found: Sequence[tuple[PathLike, list[Track]]], model: WalkModel) -> None:
    calibration = load_calibration(model.run, model.recogniser)

    def split(walks: Sequence[Track]) -> tuple[np.ndarray, float]:
        features = torch.stack([walk.feature() for walk in walks])
        return halves(model.recogniser.similarity(features, features))

    for source, walks in found:
        if len(walks) > 1 and split(walks)[1] < calibration.usual_score(APART_IN_A_VIDEO):
            raise _choice_needed(
                f"{source} shows walks of different people, one after another.", source, walks
            )
    sources = [source for source, walks in found for _ in walks]
    is_first, score = split([walk for _, walks in found for walk in walks])
    pair = f"{sources[0]} and {sources[is_first.argmin()]}"
    if score < calibration.usual_score(APART_IN_ANY_SCENE):
        raise GaitfastError(f"{pair} show different people. If they don't, enroll the sources one at a time.")
    if score < calibration.usual_score(APART_IN_A_VIDEO):
        logger.warning(
            "The walks in %s are no more alike than strangers'. Check that they are one person's.", pair
        )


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

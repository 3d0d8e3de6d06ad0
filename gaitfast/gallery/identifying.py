"""Names the people in a video, or says that they are unknown."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from gaitfast.core.files import PathLike
from gaitfast.core.progress import Progress, silent
from gaitfast.errors import GaitfastError
from gaitfast.evaluation.calibration import load_calibration
from gaitfast.gallery import FALSE_ACCEPT_RATE, MATCHES
from gaitfast.gallery.file import FEATURE_DTYPE, read_walks
from gaitfast.gallery.tracks import OpenTracks, Track, WalkModel, nothing_to_judge, read_sightings, run_for
from gaitfast.video.annotate import Annotator
from gaitfast.video.options import DEFAULT_OPTIONS, VideoOptions


@dataclass(frozen=True)
class Match:
    """An enrolled person, and the similarity from -1 to 1 between a track and the nearest of their walks."""

    name: str
    score: float


@dataclass(frozen=True)
class Answer:
    """Who one track shows.

    Attributes:
        track: the track's number.
        start: the time of its first frame, in seconds.
        end: the time of its last frame.
        frames: how many frames entered the gait feature.
        name: the best match; None for a stranger, and for a walk with a problem.
        matches: the nearest people, best first.
        threshold: the score that the best match had to pass; None if nobody is enrolled.
        false_accept_rate: the rate that the threshold was set for; None if the caller chose the threshold.
        problem: why the walk wasn't judged, or None.
    """

    track: int
    start: float
    end: float
    frames: int
    name: str | None
    matches: list[Match]
    threshold: float | None
    false_accept_rate: float | None
    problem: str | None

    @property
    def verdict(self) -> str:
        """The answer in words. Someone who is really called Unknown doesn't pass for a stranger."""
        if self.name is None:
            return "not judged" if self.problem else "unknown"
        return f'"{self.name}"' if self.name.casefold() == "unknown" else self.name


class Identifier:
    """A gallery as it is now, with its threshold, ready to answer for any number of tracks.

    Args:
        run: the trained model that the gallery was enrolled with.
        gallery: the gallery file.
        false_accept_rate: the share of strangers' walks that may get a name; 0.05 by default.
        threshold: a score of the caller's choice, in place of a rate.
        matches: how many of the nearest people an answer lists.
        device: where the model runs.

    Attributes:
        is_for_own_footage: whether the rate holds only for footage like that which calibrated the run.
    """

    def __init__(
        self,
        run: PathLike,
        gallery: PathLike,
        *,
        false_accept_rate: float | None = None,
        threshold: float | None = None,
        matches: int = MATCHES,
        device: str | torch.device = "auto",
    ) -> None:
        _check_options(false_accept_rate, threshold, matches)
        self.model = WalkModel(run_for(run, gallery), device)
        self.threshold, self.false_accept_rate, self._matches = threshold, false_accept_rate, matches
        self.is_for_own_footage = False
        walks = read_walks(Path(gallery), self.model.digest)
        self._names = sorted({walk.name for walk in walks})
        numbers = {name: number for number, name in enumerate(self._names)}
        self._owners = np.array([numbers[walk.name] for walk in walks])
        rows = np.array([np.frombuffer(walk.feature, FEATURE_DTYPE) for walk in walks], np.float32)
        self._features = torch.from_numpy(rows).to(self.model.recogniser.device)
        if threshold is None and walks:
            calibration = load_calibration(self.model.run, self.model.recogniser)
            self.false_accept_rate = false_accept_rate or FALSE_ACCEPT_RATE
            self.threshold = calibration.threshold(self.false_accept_rate, np.bincount(self._owners))
            self.is_for_own_footage = calibration.is_for_own_footage

    def answer(self, track: Track) -> Answer:
        """Who this is, judging by the track so far."""
        if track.model.digest != self.model.digest:
            raise GaitfastError(f"The track is of {track.model.run.path}, another model than the gallery's.")
        matches = [] if track.problem or not self._names else self._nearest(track.feature())
        is_match = matches and self.threshold is not None and matches[0].score > self.threshold
        return Answer(
            track=track.track,
            start=round(track.start, 3),
            end=round(track.end, 3),
            frames=track.usable,
            name=matches[0].name if is_match else None,
            matches=matches,
            threshold=self.threshold,
            false_accept_rate=self.false_accept_rate,
            problem=track.problem,
        )

    def identify(
        self,
        source: PathLike,
        options: VideoOptions = DEFAULT_OPTIONS,
        *,
        annotate: PathLike | None = None,
        progress: Progress = silent,
    ) -> list[Answer]:
        """An answer for each track of the source, by number. `annotate` is a new video file to write."""
        annotator = None if annotate is None else Annotator(source, annotate, options.frame_rate)
        sightings = read_sightings(source, self.model, options, progress)
        tracks = OpenTracks(self.model).follow(annotator.record(sightings) if annotator else sightings)
        answers = one_place_each(sorted(map(self.answer, tracks), key=lambda answer: answer.track))
        if all(answer.problem for answer in answers):
            raise nothing_to_judge(source, {answer.track: answer.problem for answer in answers})
        if annotator:
            annotator.write({each.track: f"{each.track}: {each.verdict}" for each in answers}, progress)
        return answers

    def _nearest(self, feature: torch.Tensor) -> list[Match]:
        """A person's score is that of the nearest of their walks."""
        similarities = self.model.recogniser.similarity(
            feature[None].to(self._features.device), self._features
        )
        scores = np.full(len(self._names), -1.0)
        np.maximum.at(scores, self._owners, similarities[0].clamp(max=1).cpu().numpy())
        best = np.argsort(-scores, kind="stable")[: self._matches]
        return [Match(self._names[person], float(scores[person])) for person in best]


def identify(
    run: PathLike,
    gallery: PathLike,
    source: PathLike,
    *,
    false_accept_rate: float | None = None,
    threshold: float | None = None,
    matches: int = MATCHES,
    annotate: PathLike | None = None,
    options: VideoOptions = DEFAULT_OPTIONS,
    progress: Progress = silent,
) -> list[Answer]:
    """Names each person in a video, or answers that they are unknown. For many videos, use `Identifier`.

    Args:
        run: the trained model that the gallery was enrolled with.
        gallery: the gallery file.
        source: a video, a folder of frames, or a folder of one walk's silhouettes.
        false_accept_rate: the share of strangers' walks that may get a name; 0.05 by default.
        threshold: a score of the caller's choice, in place of a rate.
        matches: how many of the nearest people an answer lists.
        annotate: a new video file, which gets each track's box and answer.
        options: how people are found, and where the model runs.
        progress: is called with the stage, the frames done and their total.

    Returns:
        An answer for each track, in the order of their numbers.
    """
    identifier = Identifier(
        run,
        gallery,
        false_accept_rate=false_accept_rate,
        threshold=threshold,
        matches=matches,
        device=options.device,
    )
    return identifier.identify(source, options, annotate=annotate, progress=progress)


def one_place_each(answers: list[Answer]) -> list[Answer]:
    """Nobody is in two places at once, so of such tracks only the best match keeps the name."""
    named = [answer for answer in answers if answer.name is not None]

    def is_outscored(answer: Answer) -> bool:
        return any(
            rival.name == answer.name
            and rival.start <= answer.end
            and answer.start <= rival.end
            and rival.matches[0].score > answer.matches[0].score
            for rival in named
        )

    return [replace(answer, name=None) if is_outscored(answer) else answer for answer in answers]


def _check_options(rate: float | None, threshold: float | None, matches: int) -> None:
    if rate is not None and threshold is not None:
        raise GaitfastError("Give a false-accept rate or a threshold, not both.")
    if rate is not None and not 0 < rate < 1:
        raise GaitfastError(
            f"The false-accept rate must lie between 0 and 1, as 0.05 for 5% does, not {rate}."
        )
    if threshold is not None and not -1 <= threshold <= 1:
        raise GaitfastError(f"The threshold must be a score, from -1 to 1, not {threshold}.")
    if matches < 1:
        raise GaitfastError(f"matches must be at least 1, not {matches}.")

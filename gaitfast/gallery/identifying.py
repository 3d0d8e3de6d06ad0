"""Names the people in a video, or says that they are unknown."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from gaitfast.core.files import PathLike
from gaitfast.core.progress import Progress, silent
from gaitfast.errors import GaitfastError
from gaitfast.evaluation.calibration import Calibration, load_calibration
from gaitfast.gallery import FALSE_ACCEPT_RATE, MATCHES
from gaitfast.gallery.file import read_walks
from gaitfast.gallery.threshold import Roster, choose_threshold, threshold_in_crowd
from gaitfast.gallery.tracks import OpenTracks, Track, WalkModel, nothing_to_judge, read_sightings
from gaitfast.video.annotate import Annotator
from gaitfast.video.options import DEFAULT_OPTIONS, VideoOptions
from gaitfast.video.sightings import in_view_at_once

CROWD = 50  # tracks of a video that are kept, to be compared with each other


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
        self.model = WalkModel(run, device)
        self.threshold, self.false_accept_rate, self._matches = threshold, false_accept_rate, matches
        self._roster = Roster(read_walks(Path(gallery), self.model.digest), self.model.recogniser)
        self._calibration: Calibration | None = None
        if threshold is None and self._roster.names:
            self.false_accept_rate = false_accept_rate or FALSE_ACCEPT_RATE
            self._calibration = load_calibration(self.model.run)
            self.threshold = choose_threshold(self._calibration, self.false_accept_rate, self._roster)

    def answer(self, track: Track) -> Answer:
        """Who this is, judging by the track so far."""
        if track.model.digest != self.model.digest:
            raise GaitfastError(f"The track is of {track.model.run.path}, another model than the gallery's.")
        matches = [] if track.problem or not self._roster.names else self._nearest(track.feature())
        return Answer(
            track=track.track,
            start=round(track.start, 3),
            end=round(track.end, 3),
            frames=track.usable,
            name=_name(matches, self.threshold),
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
        answers = sorted(self._answer_all(tracks), key=lambda answer: answer.track)
        if all(answer.problem for answer in answers):
            raise nothing_to_judge(source, {answer.track: answer.problem for answer in answers})
        if annotator:
            annotator.write({each.track: f"{each.track}: {each.verdict}" for each in answers}, progress)
        return answers

    def _answer_all(self, tracks: Iterable[Track]) -> list[Answer]:
        answers, crowd = [], list[Track]()
        for track in tracks:
            answers.append(self.answer(track))
            if not track.problem and len(crowd) < CROWD:
                crowd.append(track)
        threshold = self._threshold_among(crowd)
        return one_place_each(
            [replace(each, name=_name(each.matches, threshold), threshold=threshold) for each in answers]
        )

    def _threshold_among(self, crowd: list[Track]) -> float | None:
        """Tracks in view at once are of different people, so they show how alike strangers look here."""
        if self._calibration is None or len(crowd) < 2:
            return self.threshold
        assert self.threshold is not None and self.false_accept_rate is not None
        features = torch.stack([track.feature() for track in crowd])
        together = np.triu([[in_view_at_once(first, second) for second in crowd] for first in crowd], 1)
        scores = self.model.recogniser.similarity(features, features).cpu().numpy()[together]
        people, share = int(together.any(1).sum()) + 1, self.false_accept_rate / self._roster.walks
        return max(self.threshold, threshold_in_crowd(self._calibration, share, scores, people))

    def _nearest(self, feature: torch.Tensor) -> list[Match]:
        scores = self._roster.scores(feature)
        best = np.argsort(-scores, kind="stable")[: self._matches]
        return [Match(self._roster.names[person], float(scores[person])) for person in best]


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
            and in_view_at_once(rival, answer)
            and rival.matches[0].score > answer.matches[0].score
            for rival in named
        )

    return [replace(answer, name=None) if is_outscored(answer) else answer for answer in answers]


def _name(matches: list[Match], threshold: float | None) -> str | None:
    return matches[0].name if matches and threshold is not None and matches[0].score > threshold else None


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

"""The score that strangers pass no more often than a stated rate.

A handful of validation subjects can't show a rare event by counting, and their walks aren't independent.
But Fisher's z of the similarity between different people is close to normal, so its tail can be bounded
from its mean and deviation, with a margin that counts each person, not each walk, as one observation.

Footage unlike the training data makes everyone in it look alike, strangers too. The gallery and the
video show that, and the bound then follows them.
"""

import logging
import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import special
from torch import Tensor

from gaitfast.errors import GaitfastError
from gaitfast.evaluation.calibration import Calibration, Strangers, familiarity
from gaitfast.gallery.file import FEATURE_DTYPE, EnrolledWalk
from gaitfast.models.recogniser import Recogniser

MOST_COMPARED = 500  # walks; more would tell nothing new about how alike the enrolled people are
CONFIDENCE = 0.95  # that the people who happened to calibrate the run give a threshold that holds the rate
DOUBT = 1.5  # standard errors by which the gallery may differ from those people by chance
FEW_PEOPLE = 3  # with more, how alike they are says more than how unfamiliar they are
FLOOR_FOR_FEW = 0.7  # in z. So few can't show how alike people look in this footage, so assume fairly alike
NOTABLE_RISE = 0.15  # in z

logger = logging.getLogger(__name__)


class Roster:
    """A gallery's walks, ready to be compared. `names` are the people, and `walks` counts their walks."""

    def __init__(self, walks: Sequence[EnrolledWalk], recogniser: Recogniser) -> None:
        self.names, self.walks = sorted({walk.name for walk in walks}), len(walks)
        numbers = {name: number for number, name in enumerate(self.names)}
        self._owners = np.array([numbers[walk.name] for walk in walks])
        self._digests = np.array([walk.digest for walk in walks])
        rows = np.array([np.frombuffer(walk.feature, FEATURE_DTYPE) for walk in walks], np.float32)
        self._features = torch.from_numpy(rows).to(recogniser.device)
        self._recogniser = recogniser

    def scores(self, feature: Tensor) -> np.ndarray:
        """For each of `names`, the similarity to the nearest of their walks."""
        best = np.full(len(self.names), -1.0)
        np.maximum.at(best, self._owners, self._similarity(feature[None], self._features)[0])
        return best

    def scores_between_people(self) -> np.ndarray:
        """The similarities of walks of different people. One walk under two names is no such pair."""
        rows = np.random.default_rng(0).permutation(self.walks)[:MOST_COMPARED]
        owners, digests, features = self._owners[rows], self._digests[rows], self._features[rows]
        pairs = (owners[:, None] < owners) & (digests[:, None] != digests)
        return self._similarity(features, features)[pairs]

    def familiarity(self, landmarks: Tensor) -> float:
        return float(familiarity(self._recogniser, self._features, landmarks).mean())

    def _similarity(self, probes: Tensor, gallery: Tensor) -> np.ndarray:
        return self._recogniser.similarity(probes.to(gallery.device), gallery).clamp(-1, 1).cpu().numpy()


def choose_threshold(calibration: Calibration, rate: float, roster: Roster) -> float:
    """A stranger gets a chance with every enrolled walk, so the walks share the rate between them."""
    _check_measurable(calibration, rate, len(roster.names))
    share = rate / roster.walks
    view = _worst_view(calibration, share)
    likeness = _rise_for_likeness(view, share, roster.scores_between_people(), len(roster.names))
    bound = max(upper_bound(view, share), FLOOR_FOR_FEW if len(roster.names) <= FEW_PEOPLE else -math.inf)
    return _raised(bound, max(likeness, _rise_for_novelty(calibration, roster)), "enrolled walks")


def threshold_in_crowd(calibration: Calibration, share: float, scores: np.ndarray, people: int) -> float:
    """The same for a video, from the scores between those of its people who are in view at once."""
    view = _worst_view(calibration, share)
    rise = _rise_for_likeness(view, share, scores, people)
    return _raised(upper_bound(view, share), rise, "walks in this video")


def threshold_for_pair(calibration: Calibration, rate: float, roster: Roster) -> float:
    """The score above which two of the roster's walks count as one person's."""
    return math.tanh(
        upper_bound(_worst_view(calibration, rate), rate) + _rise_for_novelty(calibration, roster)
    )


def smallest_rate(calibration: Calibration, people: int) -> float:
    """The rate that one false accept among all the trials stands for, rounded up to two digits."""
    rate = people / calibration.trials
    digits = 1 - math.floor(math.log10(rate))
    return round(math.ceil(rate * 10**digits - 1e-9) / 10**digits, digits)


def upper_bound(view: Strangers, share: float) -> float:
    """The z that at most this share of comparisons passes, both by the normal model and by counting."""
    z = fisher_z(view.scores)
    modelled = z.mean() + _tolerance_factor(view.people, share) * z.std()
    return float(max(modelled, np.quantile(z, 1 - share, method="higher")))


def fisher_z(scores: np.ndarray) -> np.ndarray:
    return np.arctanh(scores.astype(np.float64).clip(-1 + 1e-7, 1 - 1e-7))


def _check_measurable(calibration: Calibration, rate: float, people: int) -> None:
    if rate < (smallest := smallest_rate(calibration, people)):
        way_out = f"The smallest that they can is {smallest:g}: ask for that with --false-accept-rate, or"
        raise GaitfastError(
            f"The run's validation subjects can't measure a false-accept rate of {rate:g} for a gallery of "
            f"{people:,}. {way_out if smallest < 1 else 'They can measure none. Use --threshold, or'} run "
            "`gaitfast calibrate` on more people."
        )


def _worst_view(calibration: Calibration, share: float) -> Strangers:
    return max(calibration.views, key=lambda view: upper_bound(view, share))


def _raised(bound: float, rise: float, evidence: str) -> float:
    if rise > NOTABLE_RISE:
        logger.warning(
            "The %s are unlike those that calibrated the run, so the threshold was raised, and the "
            "false-accept rate is only an estimate. Train or calibrate on footage from your own camera.",
            evidence,
        )
    return math.tanh(bound + rise)


def _tolerance_factor(observations: int, share: float) -> float:
    """Deviations above the mean of a one-sided normal tolerance limit."""
    root = math.sqrt(observations)
    return special.nctdtrit(observations - 1, -special.ndtri(share) * root, CONFIDENCE) / root


def _rise_for_likeness(view: Strangers, share: float, scores: np.ndarray, people: int) -> float:
    """Towards the bound of the scores between these people. Quantiles ignore one person with two names."""
    calibrated, own = fisher_z(view.scores), fisher_z(scores)
    if not len(own):
        return 0.0
    low, middle, high = np.quantile(own, special.ndtr([-1, 0, 1]))
    bound = middle + _tolerance_factor(view.people, share) * max(calibrated.std(), (high - low) / 2)
    trust = _trust(middle - calibrated.mean(), calibrated.std() / math.sqrt(people - 1))
    return float(trust * max(0, bound - upper_bound(view, share)))


def _rise_for_novelty(calibration: Calibration, roster: Roster) -> float:
    """Takes the unfamiliar share of a feature for what everyone in such footage has in common."""
    if len(roster.names) > FEW_PEOPLE or not len(calibration.landmarks):
        return 0.0
    loss = calibration.familiarity.mean() - roster.familiarity(calibration.landmarks)
    trust = _trust(loss, calibration.familiarity.std() / math.sqrt(len(roster.names)))
    return float(fisher_z(np.array(1 - math.exp(-trust * loss))))


def _trust(difference: float, standard_error: float) -> float:
    """0 for a difference that chance explains, rising towards 1 beyond that."""
    chance = DOUBT * standard_error
    return 1 - (chance / difference) ** 2 if difference > chance else 0.0

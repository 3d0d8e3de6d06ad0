"""A probe set's figures, with what is needed to judge them."""

from dataclasses import dataclass

import numpy as np

from gaitfast.evaluation.intervals import Estimate, estimate, rising
from gaitfast.evaluation.matching import Outcomes
from gaitfast.evaluation.verification import roc_curve, verification_metrics
from gaitfast.protocols.trials import POOLED

RANKS = (1, 5, 10, 20)
LONGEST_CMC = 100


@dataclass(frozen=True)
class Figure:
    """One probe set's result, in percent. docs/evaluation.md defines each field."""

    rank1: float
    chance: float  # of picking a gallery walk at random
    gallery_subjects: float  # in one view's gallery, as a mean over the cells
    gallery_walks: float
    probes: int
    probe_subjects: int
    unenrolled_probes: int  # whose subject is missing from a gallery that they meet
    genuine_pairs: int
    impostor_pairs: int
    metrics: dict[str, Estimate | None]  # None where there are too few pairs
    cells: dict[str, dict[str, float]]  # rank-1 by probe view, then gallery view
    cmc: list[float]  # rank-k from k = 1
    roc: dict[str, list[float]]  # "far" and "tdr"


class Cells:
    """A probe set's trials, each one probe in one gallery, in cells of probe view × gallery view."""

    def __init__(self, outcomes: Outcomes, probe_set: str) -> None:
        self.outcomes, self.trials = outcomes, outcomes.trials
        self.met = self.trials.met[probe_set]
        self.rows, self.galleries = np.nonzero(self.met)
        pooled = (self.trials.protocol.probes or {})[probe_set].gallery_views == "pooled"
        own_views = np.full(len(self.met), POOLED) if pooled else self.trials.probe_views
        self.probe_views, views = np.unique(own_views, return_inverse=True)
        self.codes, self.cell, self.counts = np.unique(
            views[self.rows] * self.met.shape[1] + self.galleries, return_inverse=True, return_counts=True
        )
        self.groups = outcomes.groups[probe_set][self.rows]
        self.subjects = len(np.unique(self.trials.probe_subjects[self.rows]))

    def mean(self, values: np.ndarray) -> float:
        """Of a value for each trial. Each cell weighs the same."""
        return float(np.mean(np.bincount(self.cell, values) / self.counts))

    def estimate(self, values: np.ndarray, chances: np.ndarray) -> Estimate:
        shape = (self.groups.max() + 1, len(self.counts))
        places = np.ravel_multi_index((self.groups, self.cell), shape)
        totals = [np.bincount(places, each, shape[0] * shape[1]).reshape(shape) for each in (values, None)]
        return estimate(_mean_of_cells, np.stack(totals, 1), self.subjects, len(values), self.mean(chances))

    def matrix(self, values: np.ndarray) -> dict[str, dict[str, float]]:
        matrix: dict[str, dict[str, float]] = {}
        for code, share in zip(self.codes, np.bincount(self.cell, values) / self.counts, strict=True):
            view, gallery = divmod(code, self.met.shape[1])
            matrix.setdefault(str(self.probe_views[view]), {})[self.trials.views[gallery]] = 100 * float(
                share
            )
        return matrix

    def rank1(self, score: str) -> float:
        """By any of the recogniser's scores."""
        found = self.trials.gallery_subjects[self.outcomes.best[score][self.met]]
        return 100 * self.mean(found == self.trials.probe_subjects[self.rows])


def _mean_of_cells(totals: np.ndarray) -> float:
    sums, counts = totals
    return float(np.mean(sums[counts > 0] / counts[counts > 0]))


def measure(outcomes: Outcomes, probe_set: str) -> Figure:
    """Every rank must call it."""
    trials, cells = outcomes.trials, Cells(outcomes, probe_set)
    ranks = np.where(outcomes.rank > 0, outcomes.rank, np.inf)[cells.met]
    own, walks = (
        trials.genuine[cells.met],
        np.array(trials.sizes)[cells.galleries] - trials.dropped[cells.met],
    )
    people = np.count_nonzero(trials.entries, axis=0)[cells.galleries]
    places, right = (people, np.sign(own)) if trials.protocol.rank_by == "subjects" else (walks, own)
    chances = {k: random_hit(own, walks, 1) if k == 1 else random_hit(right, places, k) for k in RANKS}
    found = rising(cells.estimate(ranks <= k, chances[k]) for k in RANKS)
    identification = {f"rank-{k}": each for k, each in zip(RANKS, found, strict=True)}
    identification["mAP"] = cells.estimate(outcomes.precision[cells.met], random_precision(own, walks))
    identification["mINP"] = cells.estimate(
        outcomes.last_precision[cells.met], random_last_precision(own, walks)
    )
    accepted = outcomes.pairs[probe_set].accepted()
    genuine, impostors = accepted[..., -1].sum(0).tolist()
    return Figure(
        rank1=identification["rank-1"].value,
        chance=identification["rank-1"].chance,
        gallery_subjects=cells.mean(people),
        gallery_walks=cells.mean(walks),
        probes=len(np.unique(cells.rows)),
        probe_subjects=cells.subjects,
        unenrolled_probes=len(np.unique(cells.rows[own == 0])),
        genuine_pairs=genuine,
        impostor_pairs=impostors,
        metrics={**identification, **verification_metrics(accepted, cells.subjects)},
        cells=cells.matrix(ranks == 1),
        cmc=[100 * cells.mean(ranks <= k) for k in range(1, min(places.max(), LONGEST_CMC) + 1)],
        roc=roc_curve(accepted),
    )


def random_hit(own: np.ndarray, walks: np.ndarray, rank: int) -> np.ndarray:
    """The chance that one of `own` right walks is among the first `rank` of so many, in a random order."""
    misses = [np.maximum(walks - own - place, 0) / np.maximum(walks - place, 1) for place in range(rank)]
    return (own > 0) * (1 - np.prod(misses, 0))


def random_last_precision(own: np.ndarray, walks: np.ndarray) -> np.ndarray:
    """The expected precision at the last of `own` right walks, likewise."""
    from scipy.special import gammaln

    def expected(right: int, count: int) -> float:
        last = np.arange(right, count + 1)
        ways = gammaln(last) - gammaln(last - right + 1)  # to put the others before it, but for a factor
        return float(np.average(right / last, weights=np.exp(ways - ways.max())))

    codes, back = np.unique(own * (base := walks.max() + 1) + walks, return_inverse=True)
    return np.array([expected(*divmod(code, base)) if code >= base else 0.0 for code in codes])[back]


def random_precision(own: np.ndarray, walks: np.ndarray) -> np.ndarray:
    """The expected average precision when `own` of so many walks are right, and their order is random."""
    harmonic = np.cumsum(1 / np.arange(1, walks.max() + 1))[walks - 1]
    others = (own - 1) / np.maximum(walks - 1, 1)  # the chance that another given walk is right too
    return (own > 0) * (others + (1 - others) * harmonic / np.maximum(walks, 1))

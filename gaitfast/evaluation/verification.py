"""ROC, TDR at FAR and EER, from counts of similarities: memory doesn't grow with the number of pairs."""

import math
from fractions import Fraction
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gaitfast.core import distributed
from gaitfast.evaluation.intervals import GROUPS, Estimate, estimate, rising

FALSE_ACCEPT_RATES = ("0.1", "1", "5")  # percent
CURVE_POINTS = 200

# A level is the exponent and first 12 bits of 1 - similarity, so crowded scores near 1 stay apart.
_DROPPED_BITS = 11
_NEAREST, _FARTHEST = 2.0**-25, 2.0
_FIRST, _LAST = (int(np.float32(gap).view(np.int32)) >> _DROPPED_BITS for gap in (_NEAREST, _FARTHEST))
LEVELS = _LAST - _FIRST + 1


def levels(similarity: Tensor) -> Tensor:
    """From 0 for a similarity of 1 to `LEVELS - 1` for -1."""
    gaps = (1 - similarity.float()).clamp_(_NEAREST, _FARTHEST)
    return gaps.view(torch.int32).bitwise_right_shift_(_DROPPED_BITS).sub_(_FIRST)


class PairCounts:
    """How many pairs have each level of similarity, by the group of their probe's subject."""

    def __init__(self, device: torch.device) -> None:
        self.genuine, self.every = torch.zeros(2, GROUPS * LEVELS, dtype=torch.int64, device=device)

    def add(self, similarity: Tensor, groups: Tensor, own: Tensor, real: Tensor, dropped: Tensor) -> None:
        """Of [P, G] pairs, the columns `own` [P, K] are genuine where `real`, and none where `dropped`."""
        cells = levels(similarity).add_(groups[:, None].int() * LEVELS)
        owns = cells.gather(1, own)
        for counts, met, step in (
            (self.every, cells.flatten(), 1),
            (self.every, owns[dropped], -1),
            (self.genuine, owns[real], 1),
        ):
            counts.index_add_(0, met, counts.new_full((1,), step).expand(len(met)))

    def accepted(self) -> np.ndarray:
        """[groups, 2, thresholds]: all ranks' genuine and impostor pairs that pass each falling threshold."""
        own = torch.stack([self.genuine, self.every - self.genuine]).cpu().numpy()
        counts = np.sum(distributed.gather(own), 0).reshape(2, GROUPS, LEVELS).swapaxes(0, 1)
        counts = counts[..., counts.any((0, 1))]
        return np.pad(counts[counts.any((1, 2))], ((0, 0), (0, 0), (1, 0))).cumsum(-1)


def true_detections(accepted: np.ndarray, false_accepts: str) -> float:
    """The share of genuine pairs accepted, at the lowest threshold within this percentage of impostors."""
    genuine, impostors = accepted
    allowed = math.floor(int(impostors[-1]) * Fraction(false_accepts) / 100)
    return float(genuine[np.searchsorted(impostors, allowed, "right") - 1] / max(genuine[-1], 1))


def equal_errors(accepted: np.ndarray) -> float:
    """Where false accepts and false rejects cross, with straight lines between the ROC's points."""
    detected, false = accepted / np.maximum(accepted[:, -1:], 1)
    return float(np.interp(1, false + detected, false))


def pairs_needed(false_accepts: str) -> int:
    """With fewer impostor pairs, one false accept already exceeds this percentage."""
    return math.ceil(100 / Fraction(false_accepts))


def tdr_name(false_accepts: str) -> str:
    return f"TDR at {false_accepts}% FAR"


def verification_metrics(accepted: np.ndarray, subjects: int) -> dict[str, Estimate | None]:
    """A rate that these pairs can't measure is None."""
    genuine, impostors = accepted[..., -1].sum(0).tolist()
    measured = partial(estimate, totals=accepted, subjects=subjects, trials=genuine)
    rates = [rate for rate in FALSE_ACCEPT_RATES if genuine and impostors >= pairs_needed(rate)]
    found = rising(measured(partial(true_detections, false_accepts=r), chance=float(r) / 100) for r in rates)
    return {
        **dict.fromkeys(map(tdr_name, FALSE_ACCEPT_RATES)),
        **dict(zip(map(tdr_name, rates), found, strict=True)),
        "EER": measured(equal_errors, chance=0.5) if genuine and impostors else None,
    }


def roc_curve(accepted: np.ndarray) -> dict[str, list[float]]:
    """Percentages of FAR and TDR at real thresholds, thinned to even steps of log FAR."""
    genuine, impostors = accepted.sum(0)
    if not genuine[-1] or not impostors[-1]:
        return {"far": [], "tdr": []}
    allowed = [0, *np.geomspace(1, impostors[-1], CURVE_POINTS).round()]
    points = np.unique(np.searchsorted(impostors, allowed, "right") - 1)
    return {
        "far": (100 * impostors[points] / impostors[-1]).tolist(),
        "tdr": (100 * genuine[points] / genuine[-1]).tolist(),
    }

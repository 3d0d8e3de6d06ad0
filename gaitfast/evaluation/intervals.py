"""Confidence intervals over subjects: one person's probes tend to succeed or fail together."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

GROUPS = 20
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """A percentage, its 95% interval, and what guessing would give."""

    value: float
    low: float
    high: float
    chance: float
    replicates: tuple[float, ...] = field(default=(), repr=False, compare=False)  # each without one group


@dataclass(frozen=True)
class Difference:
    """Between two models' percentages on the same trials, with its 95% interval."""

    value: float
    low: float
    high: float


def subject_groups(subjects: np.ndarray) -> np.ndarray:
    """Deals the subjects into at most `GROUPS` groups, and gives each entry its subject's."""
    return np.unique(subjects, return_inverse=True)[1] % GROUPS


def estimate(
    rate: Callable[[np.ndarray], float], totals: np.ndarray, subjects: int, trials: int, chance: float
) -> Estimate:
    """Wilson's interval, for the number of independent trials that would give the jackknife's variance.

    Args:
        rate: a share from 0 to 1, given the sum of some groups' totals.
        totals: [groups, ...]. The jackknife leaves out one group at a time.
        subjects, trials: bound that number. Where all groups agree, as at 100%, each subject counts once.
    """
    from scipy.special import stdtrit

    whole, groups = totals.sum(0), len(totals)
    share = rate(whole)
    if groups < 2:
        return Estimate(100 * share, 0.0, 100.0, 100 * chance)
    replicates = tuple(rate(whole - group) for group in totals)
    variance = (groups - 1) * float(np.var(replicates))
    worth = share * (1 - share) / variance if variance > 1e-15 else subjects
    pull = float(stdtrit(groups - 1, (1 + CONFIDENCE) / 2)) ** 2 / min(max(worth, 1), trials)
    centre, reach = share + pull / 2, math.sqrt(max(pull * share * (1 - share), 0) + pull**2 / 4)
    low, high = ((centre + sign * reach) / (1 + pull) for sign in (-1, 1))
    low, high = max(min(low, share), 0), min(max(high, share), 1)
    return Estimate(100 * share, 100 * low, 100 * high, 100 * chance, replicates)


def difference(ours: Estimate, theirs: Estimate) -> Difference:
    """Newcombe's interval for paired shares: both intervals, joined by the jackknife's correlation."""
    pair = np.array([ours.replicates, theirs.replicates])
    link = float(np.corrcoef(pair)[0, 1]) if pair.size and pair.std(1).min() > 1e-9 else 0.0

    def reach(one: float, other: float) -> float:
        return math.sqrt(max(one**2 + other**2 - 2 * link * one * other, 0))

    value = ours.value - theirs.value
    below = reach(ours.value - ours.low, theirs.high - theirs.value)
    above = reach(ours.high - ours.value, theirs.value - theirs.low)
    return Difference(value, value - below, value + above)


def rising(estimates: Iterable[Estimate]) -> list[Estimate]:
    """Rates that can't fall, such as rank-1 and rank-5, each have the lower bound of the one before too."""
    raised: list[Estimate] = []
    for each in estimates:
        raised.append(replace(each, low=max(each.low, raised[-1].low)) if raised else each)
    return raised

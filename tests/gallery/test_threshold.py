"""The threshold's promise, on made-up features whose strangers can be counted by the thousand."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats

from gaitfast.errors import GaitfastError
from gaitfast.evaluation.calibration import Calibration, Strangers, _compare, _landmarks, familiarity
from gaitfast.gallery.file import EnrolledWalk
from gaitfast.gallery.threshold import (
    CONFIDENCE,
    Roster,
    choose_threshold,
    fisher_z,
    smallest_rate,
    upper_bound,
)

COSINE = SimpleNamespace(
    device="cpu", unseen_look_alike=False, similarity=lambda probes, gallery: probes @ gallery.T
)
SIZE, TRAITS = 64, 24


def walks_of(people, each, offset=0.0):
    """[people · each, SIZE]. `offset` is what all people in unfamiliar footage have in common."""
    traits = torch.nn.functional.pad(torch.randn(people, 1, TRAITS), (0, SIZE - TRAITS))
    features = traits + 0.3 * torch.randn(people, each, SIZE)
    features[..., -1] += offset
    return torch.nn.functional.normalize(features.flatten(0, 1))


def calibration_of(validation=6, training=18, each=10):
    features, unseen = walks_of(validation + training, each), validation * each
    view = _compare(COSINE, features, np.arange(len(features)) // each, unseen)
    landmarks = _landmarks(features[unseen:])
    return Calibration([view], landmarks, familiarity(COSINE, features[:unseen], landmarks))


def roster_of(features, each=1):
    walks = [
        EnrolledWalk(str(n // each), str(n), 30, row.numpy().tobytes()) for n, row in enumerate(features)
    ]
    return Roster(walks, COSINE)


def rates(people, each, offset=0.0, rate=0.05):
    """The shares of strangers, and of enrolled people, who pass in one world."""
    walks = walks_of(people, each + 1, offset).unflatten(0, (people, -1))
    enrolled = walks[:, 1:].flatten(0, 1)
    threshold = choose_threshold(calibration_of(), rate, roster_of(enrolled, each))
    probes = walks_of(1000, 1, offset), walks[:, 0]
    return [((features @ enrolled.T).amax(1) > threshold).float().mean().item() for features in probes]


@pytest.mark.parametrize(("people", "each", "rate"), [(1, 1, 0.05), (1, 8, 0.01), (8, 2, 0.05), (40, 1, 0.1)])
def test_strangers_pass_no_more_often_than_stated(people, each, rate):
    strangers, enrolled = np.array([rates(people, each, rate=rate) for _ in range(30)]).T
    assert np.quantile(strangers, CONFIDENCE) <= rate and enrolled.mean() > 0.9


@pytest.mark.parametrize(("people", "most"), [(1, 0.3), (2, 0.05), (10, 0.05)])
def test_unfamiliar_footage_raises_the_threshold(people, most, caplog):
    """Unraised, it would let nearly every stranger pass. One enrolled person gives only a rough estimate."""
    strangers, _ = np.array([rates(people, 1, offset=7) for _ in range(30)]).T
    assert strangers.mean() <= most and "unlike those that calibrated" in caplog.text


def test_more_people_more_walks_and_a_lower_rate_each_raise_it():
    calibration, features = calibration_of(), torch.eye(SIZE)[:20]
    base = choose_threshold(calibration, 0.05, roster_of(features[:5]))
    assert base < choose_threshold(calibration, 0.05, roster_of(features))
    assert base < choose_threshold(calibration, 0.05, roster_of(features, each=4))
    assert base < choose_threshold(calibration, 0.01, roster_of(features[:5]))


def test_one_person_under_two_names_leaves_it_alone():
    calibration, features = calibration_of(), torch.eye(SIZE)[:10]
    twins = features[[0, *range(9)]]
    assert choose_threshold(calibration, 0.05, roster_of(twins)) == choose_threshold(
        calibration, 0.05, roster_of(features)
    )


def test_the_view_in_which_people_are_most_alike_decides():
    [side] = calibration_of().views
    front = Strangers(side.scores + 0.2, side.people, side.trials)
    both = Calibration([side, front], torch.empty(0, SIZE), np.empty(0))
    threshold = choose_threshold(both, 0.05, roster_of(torch.eye(SIZE)[:4]))
    assert np.arctanh(threshold) == pytest.approx(upper_bound(front, 0.05 / 4))


def test_one_enrolled_person_is_safe_from_footage_that_is_unfamiliar_too_slightly_to_notice():
    strangers, enrolled = np.array([rates(1, 1, offset=3) for _ in range(30)]).T
    assert strangers.mean() <= 0.05 and enrolled.mean() > 0.9


@pytest.mark.parametrize("people", [5, 24, 1500])
def test_the_bound_is_a_normal_tolerance_limit(people):
    z = 0.1 + 0.2 * stats.norm.ppf(np.linspace(0, 1, 10_002)[1:-1])
    factor = stats.nct.ppf(CONFIDENCE, people - 1, stats.norm.isf(0.01) * people**0.5) / people**0.5
    assert upper_bound(Strangers(np.tanh(z), people, 1), 0.01) == pytest.approx(0.1 + factor * z.std())


def test_a_heavy_tail_is_counted():
    scores = np.concatenate([np.linspace(-0.1, 0.1, 990), np.full(10, 0.9)])
    assert upper_bound(Strangers(scores, 24, 1), 0.005) == fisher_z(scores[-1])


@pytest.mark.parametrize("people", [1, 7, 20, 246])
def test_the_smallest_rate_that_is_named_is_accepted(people):
    calibration, roster = calibration_of(), roster_of(walks_of(people, 1))
    smallest = smallest_rate(calibration, people)
    assert calibration.trials == 60 * 23 + 180 * 6 and 1 <= smallest * calibration.trials / people < 1.1
    choose_threshold(calibration, float(f"{smallest:g}"), roster)
    with pytest.raises(GaitfastError, match=f"smallest that they can is {smallest:g}"):
        choose_threshold(calibration, 0.9 * smallest, roster)

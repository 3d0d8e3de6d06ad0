"""The threshold's promise, on made-up features whose strangers can be counted by the thousand."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gaitfast.evaluation.calibration import Calibration, Strangers
from gaitfast.gallery.enrolling import halves

COSINE = SimpleNamespace(similarity=lambda probes, gallery: probes @ gallery.T)
SIZE, TRAITS = 96, 48


def walks_of(people, each, offset=0.0):
    """[people · each, SIZE]. `offset` is what all people in a scene have in common."""
    traits = torch.nn.functional.pad(torch.randn(people, 1, TRAITS), (0, SIZE - TRAITS))
    features = traits + 0.3 * torch.randn(people, each, SIZE)
    features[..., -1] += offset
    return torch.nn.functional.normalize(features.flatten(0, 1))


def scene_of(offset=0.0, people=16):
    return Strangers.among(COSINE, walks_of(people, 3, offset), np.arange(3 * people) // 3)


def rates(calibration, people, each, rate, offset=0.0):
    """The shares of strangers, and of enrolled people, who pass in one gallery."""
    walks = walks_of(people, each + 1, offset).unflatten(0, (people, -1))
    enrolled, threshold = walks[:, 1:].flatten(0, 1), calibration.threshold(rate, [each] * people)
    probes = walks_of(500, 1, offset), walks[:200, 0]
    return [((features @ enrolled.T).amax(1) > threshold).float().mean().item() for features in probes]


@pytest.mark.parametrize(
    ("people", "each", "rate"), [(1, 1, 0.05), (1, 8, 0.01), (2, 4, 0.05), (40, 1, 0.1), (3000, 1, 0.05)]
)
def test_strangers_pass_no_more_often_than_stated(people, each, rate):
    strangers, enrolled = np.mean(
        [rates(Calibration([scene_of()]), people, each, rate) for _ in range(20)], 0
    )
    assert strangers <= rate and enrolled > 0.9


def test_the_scene_in_which_people_are_most_alike_decides():
    both = Calibration([scene_of(), worst := scene_of(offset=5)])
    assert both.threshold(0.05, [1, 1]) == Calibration([worst]).threshold(0.05, [1, 1])
    assert np.mean([rates(both, 2, 1, 0.05, offset=5)[0] for _ in range(20)]) <= 0.05


def test_more_people_more_walks_a_lower_rate_and_fewer_measured_each_raise_it():
    calibration = Calibration([scene := scene_of()])
    base = calibration.threshold(0.05, [1] * 5)
    assert base < calibration.threshold(0.05, [4] * 5) < calibration.threshold(0.05, [1] * 20)
    assert base < calibration.threshold(0.01, [1] * 5)
    assert base < Calibration([scene._replace(people=5)]).threshold(0.05, [1] * 5)


def test_a_heavy_tail_widens_the_deviation():
    scores = np.concatenate([np.linspace(-0.1, 0.1, 980), np.full(20, 0.9)])
    assert Strangers.of(scores, 24).limit(0.01) >= np.arctanh(0.9)


def test_walks_are_parted_by_person():
    features = walks_of(2, 3)[[0, 3, 1, 4, 5]]
    is_first, score = halves(features @ features.T)
    assert is_first.tolist() == [True, False, True, False, False]
    assert score == pytest.approx((features[[0, 2]] @ features[[1, 3, 4]].T).mean().item(), abs=1e-5)

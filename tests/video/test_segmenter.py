"""The segmenter's scenes, its training, and the bundled weights."""

import numpy as np
import pytest
import torch

from gaitfast.synthetic.scenes import PERSON_HEIGHT, WINDOW, Scenes, Verdict
from gaitfast.video.masks import training
from gaitfast.video.masks.segmenter import WEIGHTS, bundled_segmenter


@pytest.fixture(scope="module")
def examples():
    scenes = Scenes(np.random.default_rng(123), stock=200)
    return [np.array(column) for column in zip(*(scenes.example() for _ in range(200)), strict=True)]


def test_a_whole_persons_place_is_that_of_their_mask(examples):
    *_, masks, verdicts, places = examples
    assert set(verdicts) == set(Verdict)
    for mask, (_, down, size) in zip(*(x[verdicts == Verdict.WHOLE] for x in (masks, places)), strict=True):
        top, bottom = np.flatnonzero(mask.max(1) > 0.3)[[0, -1]] + (0, 1)
        height = PERSON_HEIGHT * np.exp(size)
        assert bottom - top == pytest.approx(height, rel=0.07)
        assert (top + bottom) / 2 == pytest.approx(WINDOW[0] / 2 + PERSON_HEIGHT * down, abs=0.04 * height)


def test_the_bundled_weights_cut_out_new_people(examples):
    frames, backgrounds, masks, verdicts, _ = map(torch.from_numpy, examples)
    with torch.no_grad():
        outputs = bundled_segmenter()(frames, backgrounds)
    ours, truth = (x[verdicts == Verdict.WHOLE] for x in (outputs.masks > 0, masks > 0.5))
    assert (ours & truth).sum() / (ours | truth).sum() > 0.85
    assert (outputs.verdicts.argmax(1) == verdicts).float().mean() > 0.8
    assert WEIGHTS.stat().st_size < 10**6


def test_folding_the_batch_norms_changes_nothing(examples):
    network, inputs = training._Normalised(), [torch.from_numpy(x[:8]) for x in examples[:2]]
    with torch.no_grad():
        network(*inputs)  # gives the norms some statistics
        torch.testing.assert_close(network.folded()(*inputs), network(*inputs), atol=1e-4, rtol=1e-4)


def test_training_is_seeded():
    first, second = (training.train_segmenter(steps=2, seed=1).state_dict() for _ in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert first.keys() == bundled_segmenter().state_dict().keys()

"""Each method learns to match unseen synthetic walkers across views, where chance is 5%."""

import pytest

from gaitfast import demo, evaluate, train
from gaitfast.data import write_synthetic_store

FLOOR, MARGIN = 75, 35
UNTRAINED = {"steps": 1, "learning_rate": 1e-12}


@pytest.fixture(scope="module")
def walkers(tmp_path_factory):
    path = tmp_path_factory.mktemp("walkers") / "store"
    write_synthetic_store(path, subjects=demo.SUBJECTS, views=demo.VIEWS, frames=demo.FRAMES, seed=0)
    return path


@pytest.mark.parametrize("method", demo.SETTINGS)
def test_training_lifts_every_score_far_above_the_untrained_models(method, walkers, tmp_path):
    def cross_view(name, changes):
        run = train(
            method,
            walkers,
            tmp_path / name,
            protocol="synthetic",
            settings=demo.SETTINGS[method] | changes,
            validate_every=0,
        )
        result = evaluate(run, walkers, protocol="synthetic")
        return {score: rank1["cross-view"] for score, rank1 in {"own": result.rank1, **result.parts}.items()}

    trained, control = cross_view("trained", {}), cross_view("control", UNTRAINED)
    assert trained["own"] >= FLOOR, trained
    assert all(trained[score] >= control[score] + MARGIN for score in trained), (trained, control)

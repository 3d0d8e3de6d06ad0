from dataclasses import replace

import pytest
import torch

from gaitfast.errors import GaitfastError
from gaitfast.evaluation import best_matches, evaluate, load_recogniser, matching
from gaitfast.models.gaitnet import recogniser as gaitnet
from tests.toy import METHODS, PROTOCOL, toy_run, toy_store, toy_walks


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return toy_store(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def runs(store, tmp_path_factory):
    return {method: toy_run(method, store, tmp_path_factory.mktemp(method)) for method in METHODS}


@pytest.mark.parametrize("method", METHODS)
def test_features_depend_on_neither_the_batch_size_nor_the_order(method, runs, store, monkeypatch):
    recogniser, indices = load_recogniser(runs[method], "cpu"), list(range(27, 44))
    together = recogniser.features(store, indices)
    monkeypatch.setattr(gaitnet, "FRAMES_AT_ONCE", 7)
    for size in (1, 5):
        apart = recogniser.features(store, indices[::-1], batch_size=size).flip(0)
        torch.testing.assert_close(apart, together, rtol=1e-4, atol=1e-5)
    assert together.std(0).min() > 1e-5


@pytest.mark.parametrize("method", METHODS)
def test_blocks_find_what_one_matrix_finds(method, runs, store, monkeypatch):
    recogniser = load_recogniser(runs[method], "cpu")
    probes, gallery = torch.randn(40, recogniser.features(store, [0]).shape[1]).split([23, 17])
    scores = recogniser.scores(probes, gallery, [10, 7])
    monkeypatch.setattr(matching, "SCORES_AT_ONCE", 5 * 17)
    for name, best in best_matches(recogniser, probes, gallery, [10, 7]).items():
        assert torch.equal(best[:, 0], scores[name][:, :10].argmax(1))
        assert torch.equal(best[:, 1], scores[name][:, 10:].argmax(1) + 10)


def test_partial_data_gives_figures_that_say_so(runs, tmp_path):
    data = toy_store(tmp_path / "data", toy_walks(range(1, 9), views=["000"])).path
    result = evaluate(runs["mvgsr"].path, data, protocol=PROTOCOL)
    assert result.partial and result.rank1 == {"same-view": 100}
    assert (result.probe_sets["same-view"].chance, result.probe_sets["same-view"].gallery_subjects) == (
        100,
        1,
    )
    assert "cross-view: the data has no" in result.notes[0] and "8 of the 11" in result.notes[1]


@pytest.mark.parametrize(
    ("walks", "protocol", "cause"),
    [
        (
            toy_walks(),
            replace(PROTOCOL, name="other", train=5),
            "trained on 2 of the subjects",
        ),
        (toy_walks(), "casia-c", "finds no test subjects.* has the subjects 001.* conditions a, b"),
        (toy_walks(views=["000", "045"]), PROTOCOL, "none for 045"),
    ],
)
def test_a_figure_that_would_mislead_is_refused(runs, tmp_path, walks, protocol, cause):
    with pytest.raises(GaitfastError, match=cause):
        evaluate(runs["mvgsr"].path, toy_store(tmp_path / "data", walks).path, protocol=protocol)

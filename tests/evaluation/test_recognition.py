from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from gaitfast.errors import GaitfastError
from gaitfast.evaluation import best_matches, evaluate, gaitnet, load_recogniser, matching, mvgsr
from gaitfast.evaluation.fusion import mixture_weights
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


def test_mvgsr_scores_are_equations_8_to_10_within_each_gallery(runs, monkeypatch):
    monkeypatch.setattr(mvgsr, "IMAGES_AT_ONCE", 4)
    recogniser = load_recogniser(runs["mvgsr"], "cpu")
    model, z = recogniser.model.requires_grad_(False), 5 * torch.randn(15, 3)

    def shares(points):
        points = F.normalize(points.flatten(1).double())
        parts = torch.cdist(points[:6], points[6:]).split([5, 4], 1)
        return torch.cat([(-d / d.std(1, correction=0, keepdim=True)).softmax(1) for d in parts], 1).float()

    latent, weights = shares(z - model.mean_latent), model.fusion_weights
    generation = sum(weights[v] * shares(model.generate(z, v) - model.mean_images[v]) for v in (0, 1))
    expected = {"fusion": generation + weights[2] * latent, "latent": latent, "generation": generation}
    torch.testing.assert_close(recogniser.scores(z[:6], z[6:], [5, 4]), expected, rtol=0, atol=2e-3)
    assert recogniser.scores(z[:6], z[6:7], [1])["fusion"].flatten().tolist() == pytest.approx([1] * 6)


@pytest.mark.parametrize("method", METHODS)
def test_blocks_find_what_one_matrix_finds(method, runs, monkeypatch):
    recogniser = load_recogniser(runs[method], "cpu")
    probes, gallery = torch.randn(40, 3).split([23, 17])
    scores = recogniser.scores(probes, gallery, [10, 7])
    monkeypatch.setattr(matching, "SCORES_AT_ONCE", 5 * 17)
    for name, best in best_matches(recogniser, probes, gallery, [10, 7]).items():
        assert torch.equal(best[:, 0], scores[name][:, :10].argmax(1))
        assert torch.equal(best[:, 1], scores[name][:, 10:].argmax(1) + 10)


def test_fusion_favours_the_better_score_as_far_as_the_evidence_goes():
    shares = torch.tensor([[0.6, 0.7, 0.5], [0.1, 0.2, 0.1]])
    few, many = (mixture_weights(shares, torch.tensor([0.5, 0.5]), evidence) for evidence in (2, 200))
    assert 0.5 < few[0] < 0.75 < 0.98 < many[0] < 1
    assert few.sum() == pytest.approx(1)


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

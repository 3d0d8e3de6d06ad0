import numpy as np
import pytest
import torch
from torch.nn import functional as F

from gaitfast.errors import GaitfastError
from gaitfast.evaluation import embed, evaluate, load_recogniser
from gaitfast.models.mvgsr import recogniser as mvgsr
from gaitfast.models.mvgsr.fitting import fusion_weights
from tests.toy import PROTOCOL, toy_run, toy_store, toy_walks

RECIPES = {
    "whitened": {},
    "angular": {"distance": "angular"},
    "plain": {"distance": "plain", "inference": "sample", "mirror": False, "centre": False},
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return toy_store(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def runs(store, tmp_path_factory):
    return {
        name: toy_run("mvgsr", store, tmp_path_factory.mktemp(name), own) for name, own in RECIPES.items()
    }


def points(model, z, distance):
    """Each view's generated images and then the latents, as each distance sees them."""
    images = [model.generate(z, view) for view in (0, 1)]
    if distance == "whitened":
        cells = map(model.space.cells, images)
        return [
            *(whiten(x) for whiten, x in zip(model.space.images, cells, strict=True)),
            model.space.latents(z),
        ]
    if distance == "plain":
        return [*(x.flatten(1) for x in images), z]
    deviations = [*(torch.stack(images) - model.mean_images[:, None]).flatten(2), z - model.mean_latent]
    return [F.normalize(x) for x in deviations]


@pytest.mark.parametrize("kept", [0, 2**20])
@pytest.mark.parametrize("distance", RECIPES)
def test_scores_are_equations_8_to_10_within_each_gallery(runs, distance, kept, monkeypatch):
    monkeypatch.setattr(mvgsr, "IMAGES_AT_ONCE", 4)
    monkeypatch.setattr(mvgsr, "KEPT_FLOATS", kept)
    recogniser = load_recogniser(runs[distance], "cpu")
    model, weights = recogniser.model.requires_grad_(False), recogniser.model.fusion_weights

    def shares(x):
        parts = torch.cdist(x[:6].double(), x[6:].double()).split([5, 4], 1)
        if distance != "plain":
            parts = [d / d.std(1, correction=0, keepdim=True) for d in parts]
        return torch.cat([(-d).softmax(1) for d in parts], 1).float()

    z = torch.empty(15, 3)
    for _ in range(2):  # the second gallery lies in the first one's memory
        first, second, latent = map(shares, points(model, z.normal_(std=5), distance))
        generation = weights[0] * first + weights[1] * second
        expected = {"fusion": generation + weights[2] * latent, "latent": latent, "generation": generation}
        torch.testing.assert_close(recogniser.scores(z[:6], z[6:], [5, 4]), expected, rtol=0, atol=2e-3)
    assert recogniser.scores(z[:6], z[6:7], [1])["fusion"].flatten().tolist() == pytest.approx([1] * 6)


@pytest.mark.parametrize("distance", RECIPES)
def test_similarity_depends_on_its_two_walks_alone(runs, distance):
    recogniser, z = load_recogniser(runs[distance], "cpu"), 3 * torch.randn(7, 3)
    together = recogniser.similarity(z, z)
    torch.testing.assert_close(recogniser.similarity(z[2:3], z[5:6]), together[2:3, 5:6], rtol=0, atol=1e-3)
    torch.testing.assert_close(together, together.T, rtol=0, atol=1e-3)
    torch.testing.assert_close(together.diag(), torch.ones(7))
    assert -1 <= together.min() < 0.99 and together.max() <= 1


@pytest.mark.parametrize("distance", RECIPES)
def test_a_stream_gives_the_feature_of_the_stored_walk(runs, distance, store):
    recogniser = load_recogniser(runs[distance], "cpu")
    for index, expected in zip((30, 41), recogniser.features(store, range(30, 42))[::11], strict=True):
        stream = recogniser.stream(store.walks[index].view)
        for part in np.array_split(np.arange(store.walks[index].length), 3):
            stream.push(store.frames(index)[part], store.masks(index)[part])
        torch.testing.assert_close(stream.feature(), expected, rtol=1e-5, atol=1e-6)


def test_a_stream_finds_a_view_that_is_not_given(runs, store):
    recogniser = load_recogniser(runs["whitened"], "cpu")
    for view in (0, 1):
        masks = (recogniser.model.mean_images[view] * 255).round().byte().numpy()
        guessed, told = recogniser.stream(), recogniser.stream(recogniser.views[view])
        for stream in (guessed, told):
            stream.push(masks[:, None], masks)
        assert torch.equal(guessed.feature(), told.feature())


def test_a_stream_refuses_an_unknown_view_and_an_empty_walk(runs):
    recogniser = load_recogniser(runs["whitened"], "cpu")
    with pytest.raises(GaitfastError, match="views 000, 090, but none for side"):
        recogniser.stream("side")
    with pytest.raises(GaitfastError, match="until a frame is pushed"):
        recogniser.stream().feature()


def test_a_stores_views_are_taken_for_the_models_or_chosen(runs, tmp_path):
    store = toy_store(tmp_path, toy_walks(range(20, 30), views=("000", "108")))
    run, recogniser = runs["whitened"], load_recogniser(runs["whitened"], "cpu")
    walk = torch.tensor(store.frames(1))[None] / 255
    for views, view in (({"108": "000"}, "000"), ({"108": "090"}, "090"), ("auto", None)):
        found = embed(run, store, views=views, device="cpu").embeddings[1]
        np.testing.assert_allclose(found, recogniser.embed(walk, view)[0], rtol=1e-4, atol=1e-5)
    assert set(evaluate(run, store, protocol=PROTOCOL, views="auto").probe_sets["same-view"].cells) == {
        "000",
        "108",
    }
    for views, cause in (
        (None, "--view 108=000"),
        ({"90": "090"}, "no view 90"),
        ({"108": "90"}, "none for 90"),
    ):
        with pytest.raises(GaitfastError, match=cause):
            evaluate(run, store, protocol=PROTOCOL, views=views)


def fitted(noise, evidence):
    """The weights of two parts that see the true subject through so much noise."""
    true, generator = torch.eye(10).repeat(30, 2).bool(), torch.Generator().manual_seed(0)
    distances = (
        torch.tensor(noise)[:, None, None] * torch.randn(2, 300, 20, generator=generator) - true.float()
    )
    shares = torch.stack([mvgsr.match_shares_(part, [10, 10], rescale=True) for part in distances])
    return fusion_weights(shares, true, [10, 10], torch.tensor([0.5, 0.5]), evidence)


def test_fusion_favours_the_better_part_as_far_as_the_evidence_goes():
    few, many = fitted([0.4, 50], 2), fitted([0.4, 50], 500)
    assert 0.5 < few[0] < 0.85 < many[0] < 1
    assert few.sum() == pytest.approx(1)


def test_fusion_keeps_a_slightly_worse_part_whose_errors_are_its_own():
    assert 0.25 < fitted([0.5, 0.6], 500)[1] < 0.5

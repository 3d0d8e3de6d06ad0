"""The models in the package. Galleries depend on their bytes and their features, so neither may change."""

import numpy as np
import pytest
import torch

import gaitfast
from gaitfast.data import Store, write_synthetic_store
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import Protocol, load_recogniser
from gaitfast.runs import Run
from gaitfast.runs.bundled import FOLDER, NAMES
from tests.toy import PROTOCOL, contents, draw, toy_run, toy_store, toy_walks

# Add a line for a new version, and never change one: the file's digest, and the cosines of three toy walks.
RELEASED = {
    "pretrained-1": ("c484ee9644279c26e0d53e379240bf5e", [0.4485, 0.6438, 0.385]),
}
EVERYONE = Protocol(
    name="everyone",
    train=2,
    gallery=["nm-01"],
    probes={"cross-view": {"conditions": ["nm-02"], "gallery_views": "other"}},
)


@pytest.fixture(scope="module")
def walkers(tmp_path_factory):
    path = tmp_path_factory.mktemp("walkers") / "store"
    write_synthetic_store(
        path, subjects=12, views=["036", "090"], conditions=["nm-01", "nm-02"], frames=20, seed=0
    )
    return Store(path)


def test_the_word_pretrained_names_the_newest_and_all_fit_the_package():
    assert Run("pretrained").path == Run(NAMES[-1]).path and Run(Run("pretrained")).is_bundled
    assert sorted(NAMES) == sorted(folder.name for folder in FOLDER.iterdir())
    assert sum(file.stat().st_size for file in FOLDER.rglob("*")) < 9e6
    assert not any(Run(name).record.subjects or Run(name).record.starts for name in NAMES)


@pytest.mark.parametrize("name", sorted({*NAMES, *RELEASED}))
def test_a_released_model_keeps_its_bytes_and_its_features(name):
    digest, cosines = RELEASED[name]
    assert Run(name).digest().startswith(digest)
    features = gaitfast.load(name)([draw(walk, 1).frames for walk in toy_walks([1, 2, 3], "a", ["000"])])
    assert (features @ features.T)[[0, 0, 1], [1, 2, 2]].tolist() == pytest.approx(cosines, abs=1e-3)


def test_it_tells_new_people_apart_across_views(walkers):
    found, control = (
        gaitfast.evaluate(run, walkers, protocol=EVERYONE).rank1 for run in ("pretrained", "gei")
    )
    assert found["cross-view"] >= max(80, control["cross-view"] + 30), (found, control)


def test_it_reads_the_masks_of_colour_frames_by_every_route(walkers):
    recogniser = load_recogniser("pretrained", "cpu")
    (expected,) = recogniser.features(walkers, [3])
    stream = recogniser.stream()
    stream.push(walkers.frames(3), walkers.masks(3))
    for found in (stream.feature(), gaitfast.load("pretrained")(walkers.masks(3)[:, None])):
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-5)
    assert np.ptp(recogniser.swap_grid(walkers, range(16))) > 200


def test_it_refuses_frames_that_were_made_in_another_way(tmp_path):
    with pytest.raises(GaitfastError, match="wasn't prepared like"):
        gaitfast.evaluate("pretrained", toy_store(tmp_path / "data"), protocol=PROTOCOL)


def test_a_users_run_of_that_name_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_run("gaitnet", toy_store(tmp_path / "data"), "pretrained")
    assert Run("pretrained").record.settings.width == 2 and not Run("pretrained").is_bundled


def test_training_never_writes_into_the_package(tmp_path):
    bundled = Run("pretrained")
    before = contents(bundled.path)
    with pytest.raises(GaitfastError, match="part of gaitfast"):
        toy_run("gaitnet", toy_store(tmp_path / "data"), bundled)
    assert contents(bundled.path) == before and not (bundled.path / ".lock").exists()

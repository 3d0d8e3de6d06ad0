"""`train --init`."""

import shutil
from dataclasses import replace

import pytest
import torch

from gaitfast.errors import GaitfastError
from gaitfast.evaluation import evaluate
from gaitfast.imaging.align import preprocessing
from gaitfast.models.whitening import FLOOR, LowRankWhitening, within_subjects
from gaitfast.runs import Run, bundled
from gaitfast.runs.leaks import found_by_content
from gaitfast.training import train
from tests.toy import PROTOCOL, toy_run, toy_store, toy_walks

STILL = {"steps": 1, "learning_rate": 1e-12, "batch_size": 4, "clip_frames": 4, "whiten": False}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return toy_store(tmp_path_factory.mktemp("data"), preprocessing=preprocessing(colour=False))


@pytest.fixture(scope="module")
def first(store, tmp_path_factory):
    return toy_run("gaitnet", store, tmp_path_factory.mktemp("runs") / "first", {"seed": 1})


def begin(store, path, settings=None, **options):
    options = {"protocol": PROTOCOL, "device": "cpu", **options}
    return train("gaitnet", store, path, settings=STILL | (settings or {}), **options)


def names(run):
    return [start.name for start in run.record.starts]


def assert_same_weights(run, start):
    ours, theirs = (dict(each.load_model().named_parameters()) for each in (run, start))
    shared = [name for name in theirs if "classifier" not in name]
    torch.testing.assert_close([ours[name] for name in shared], [theirs[name] for name in shared])


def test_the_default_recipe_starts_from_the_bundled_model_and_resumes_with_that_version(
    store, tmp_path, monkeypatch
):
    run, version = begin(store, tmp_path / "run"), bundled.NAMES[-1]
    assert names(run) == [version]
    assert_same_weights(run, Run("pretrained"))
    monkeypatch.setattr(bundled, "NAMES", (*bundled.NAMES, "pretrained-99"))
    assert names(begin(store, run.path)) == names(begin(store, run.path, init="pretrained")) == [version]
    with pytest.raises(GaitfastError, match=f"--init is {version}, not none"):
        begin(store, run.path, init="none")


@pytest.mark.parametrize(
    ("channels", "settings", "recipe", "misfit"),
    [
        (1, {"width": 2}, "default", "width is 2, not"),
        (3, {}, "default", "channels is 3, not 1"),
        (1, {"width": 2, "lstm_size": 4}, "paper", "columns is 32, not"),
    ],
)
def test_a_misfit_starts_from_random_weights_unless_the_start_was_asked_for(
    channels, settings, recipe, misfit, tmp_path
):
    store = toy_store(tmp_path / "data", channels=channels, preprocessing=preprocessing(channels == 3))
    with pytest.raises(GaitfastError, match=f"Can't start from pretrained: .*{misfit}"):
        begin(store, tmp_path / "run", settings, recipe=recipe, init="pretrained")
    assert names(begin(store, tmp_path / "run", settings, recipe=recipe)) == []


def test_a_run_that_began_from_random_weights_resumes_so(store, tmp_path):
    begin(store, tmp_path / "run", init="none").model_file.unlink()
    assert names(begin(store, tmp_path / "run")) == []


def test_another_run_gives_its_shape_and_its_weights(store, first, tmp_path):
    second = begin(store, tmp_path / "second", init=first)
    assert_same_weights(second, first)
    assert names(begin(store, tmp_path / "third", init=second.path)) == ["second", "first"]
    moved = shutil.copytree(first.path, tmp_path / "moved")
    assert names(begin(store, second.path, init=moved)) == ["first"]
    with pytest.raises(GaitfastError, match="mvgsr can't start from another run"):
        toy_run("mvgsr", store, tmp_path / "mvgsr", init=first)


def test_the_starts_whitening_is_kept_through_a_longer_run(store, first, tmp_path):
    def mean(run):
        return run.load_model().whitenings["rows"].mean

    own, kept = ({"whiten": True, "kept_whitening": share} for share in (0, 0.25))
    fitted = mean(begin(store, tmp_path / "own", own | {"steps": 2}, init=first))
    begin(store, tmp_path / "kept", kept, init=first)
    longer = begin(store, tmp_path / "kept", kept | {"steps": 2}, init=first)
    torch.testing.assert_close(mean(longer), fitted.lerp(mean(first), 0.25))


def test_adding_a_whitening_is_fitting_on_both_covariances():
    features = torch.randn(2, 12, 9, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(12) // 3
    features /= within_subjects(features, labels).norm(dim=(1, 2), keepdim=True)
    one, other, both = (LowRankWhitening(9) for _ in range(3))
    one.fit(features[0], labels)
    other.fit(features[1], labels)
    one.add(other, 1)
    both.fit(features.flatten(0, 1), torch.arange(24) // 3, FLOOR / 2)
    torch.testing.assert_close(*(each.directions.T @ each.directions for each in (one, both)))


def test_those_who_trained_the_start_are_neither_tested_nor_held_out(store, first, tmp_path):
    swapped = replace(PROTOCOL, name="swapped", train=["008..011"])
    second = begin(store, tmp_path / "second", init=first, protocol=swapped)
    third = begin(store, tmp_path / "third", init=second, protocol=swapped)
    with pytest.raises(GaitfastError, match="trained on 7 of the subjects"):
        evaluate(third, store, protocol=swapped)
    assert len(found_by_content(third, store, third.record.subjects)) == 11

    more = toy_store(tmp_path / "more", toy_walks(range(1, 18)), preprocessing=store.preprocessing)
    run = begin(more, tmp_path / "fourth", {"validation_share": 0.5}, init=first, protocol="all")
    assert len(run.record.validation) == 5 and not run.record.validation.keys() & first.record.subjects.keys()

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from gaitfast.errors import GaitfastError
from gaitfast.evaluation import calibration, load_recogniser
from gaitfast.evaluation.calibration import FILE, calibrate, load_calibration
from gaitfast.gallery import enroll
from gaitfast.runs import Run
from gaitfast.runs.tensors import load_tensors, save_tensors
from tests import toy

VERSION_1_RUN = Path(__file__).parents[1] / "runs" / "fixtures" / "version-1" / "gaitnet"


@pytest.fixture
def copy(run, tmp_path):
    return Path(shutil.copytree(run, tmp_path / "run"))


def test_training_scores_validation_subjects_against_everyone_else(run, stores):
    trained, store = Run(run), stores["masks"]
    walks = [index for index, walk in enumerate(store.walks) if walk.subject <= "024"]
    features, people = (
        load_recogniser(trained).features(store, walks),
        [store.walks[i].subject for i in walks],
    )
    expected = [
        features[a] @ features[b]
        for a in range(len(walks))
        for b in range(a)
        if people[a] != people[b] and {people[a], people[b]} & trained.record.validation.keys()
    ]
    [view] = load_calibration(trained).views
    np.testing.assert_allclose(view.scores, sorted(expected), atol=1e-5)
    assert (view.people, view.trials) == (24, 18 * 23 + 54 * 6)


def test_landmarks_keep_the_spread_of_features_and_match_none():
    features = torch.randn(20, 50) * torch.linspace(0.1, 2, 50)
    features -= features.mean(0)
    landmarks = calibration._landmarks(features)
    torch.testing.assert_close(landmarks.T @ landmarks / 32, features.T @ features / 20, atol=1e-4, rtol=0)
    assert torch.cdist(landmarks, features).min() > 0.3 * features.norm(dim=1).min()


def test_a_large_store_is_sampled_evenly(stores, monkeypatch):
    monkeypatch.setattr(calibration, "MOST_WALKS", 64)
    store = stores["masks"]
    subjects = [store.walks[index].subject for index in calibration._sample(store, range(96))]
    assert set(np.unique(subjects, return_counts=True)[1]) == {2} and len(subjects) == 64


def test_a_run_without_calibration_is_told_its_ways_forward(gaitfast, copy, stores, silhouettes, tmp_path):
    (copy / FILE).unlink()
    enroll(copy, tmp_path / "gallery", "Ann", silhouettes(0))
    identify = ("identify", copy, tmp_path / "gallery", silhouettes(0), "--json")
    code, _, err = gaitfast(*identify)
    assert code == 1 and "gaitfast calibrate" in err and "--threshold" in err
    assert '"name": "Ann",\n    "matches"' in gaitfast(*identify, "--threshold", 0.9)[1]

    code, out, _ = gaitfast("calibrate", copy, stores["masks"].path)
    assert code == 0 and "on 14 people" in out  # 6 validation and 8 test subjects
    assert '"name": "Ann",\n    "matches"' in gaitfast(*identify)[1]
    assert "--replace" in gaitfast("calibrate", copy, stores["masks"].path)[2]
    assert gaitfast("calibrate", copy, stores["masks"].path, "--replace")[0] == 0


def test_training_subjects_never_calibrate(tmp_path):
    store = toy.toy_store(tmp_path / "data")
    run = toy.toy_run("mvgsr", store, tmp_path / "run").path
    with pytest.raises(GaitfastError, match=r"only 4 didn't\.$"):
        calibrate(run, store.path, namesakes=True)
    others = toy.toy_store(tmp_path / "others", toy.toy_walks(range(1, 7), "cd", ("000", "045", "090")))
    with pytest.raises(GaitfastError, match="--namesakes"):
        calibrate(run, others.path)
    assert [view.people for view in calibrate(run, others.path, namesakes=True).views] == [6, 6]
    with pytest.raises(GaitfastError, match="wasn't prepared like"):
        calibrate(run, toy.toy_store(tmp_path / "colour", channels=3).path, replace=True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": torch.tensor(2)}, "version 2, newer"),
        ({"model": torch.zeros(32, dtype=torch.uint8)}, "another model"),
        ({"scores": torch.zeros(3)}, "damaged"),
    ],
)
def test_a_newer_damaged_or_stale_file_is_refused(change, cause, copy):
    save_tensors(copy / FILE, load_tensors(copy / FILE) | change)
    with pytest.raises(GaitfastError, match=cause):
        load_calibration(Run(copy))


def test_version_1_still_opens(tmp_path):
    """The file is the run's calibration on toy subjects 8 to 12."""
    run = Path(shutil.copytree(VERSION_1_RUN, tmp_path / "run"))
    store = toy.toy_store(tmp_path / "data", toy.toy_walks(range(8, 13)))
    measured = calibrate(run, store.path)
    shutil.copy(Path(__file__).with_name("calibration-version-1.safetensors"), run / FILE)
    kept = load_calibration(Run(run))
    assert (kept.people, kept.trials) == (5, 80)
    for ours, theirs in zip(measured.views, kept.views, strict=True):
        np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-4)


def test_calibrating_keeps_the_guard_against_unfamiliar_footage(copy, stores):
    trained = load_calibration(Run(copy))
    again = calibrate(copy, stores["masks"].path, replace=True)
    assert len(trained.landmarks) and torch.equal(again.landmarks, trained.landmarks)
    np.testing.assert_array_equal(again.familiarity, trained.familiarity)

    stored = load_tensors(copy / FILE)  # as if it had been trained on very different footage
    save_tensors(copy / FILE, stored | {"familiarity": stored["familiarity"] + 10})
    assert len(calibrate(copy, stores["masks"].path, replace=True).familiarity) == 14 * 3

    (copy / FILE).unlink()
    assert calibrate(copy, stores["masks"].path).landmarks.shape == trained.landmarks.shape

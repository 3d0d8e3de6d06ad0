import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from gaitfast.errors import GaitfastError
from gaitfast.evaluation import calibration, load_recogniser
from gaitfast.evaluation.calibration import CAMERAS, FILE, Strangers, calibrate, load_calibration
from gaitfast.gallery import Identifier, enroll
from gaitfast.runs import Run
from gaitfast.runs.tensors import load_tensors, save_tensors
from tests import toy

VERSION_1_RUN = Path(__file__).parents[1] / "runs" / "fixtures" / "version-1" / "gaitnet"


@pytest.fixture
def copy(run, tmp_path):
    return Path(shutil.copytree(run, tmp_path / "run"))


def calibration_of(run):
    return load_calibration(Run(run), load_recogniser(run, "cpu"))


def test_training_measures_validation_subjects_and_synthetic_ones(run, stores):
    trained, store = Run(run), stores["masks"]
    walks = [index for index, walk in enumerate(store.walks) if walk.subject in trained.record.validation]
    features = load_recogniser(trained, "cpu").features(store, walks)
    scores = [
        features[a] @ features[b]
        for a in range(len(walks))
        for b in range(a)
        if store.walks[walks[a]].subject != store.walks[walks[b]].subject
    ]
    own, *synthetic = calibration_of(run).scenes
    assert own == pytest.approx(Strangers.of(np.array(scores), 6), abs=1e-3)
    assert len(synthetic) == len(CAMERAS) and not calibration_of(run).is_for_own_footage


def test_a_large_store_is_sampled_evenly(stores, monkeypatch):
    monkeypatch.setattr(calibration, "MOST_WALKS", 64)
    store = stores["masks"]
    subjects = [store.walks[index].subject for index in calibration._sample(store, range(96))]
    assert set(np.unique(subjects, return_counts=True)[1]) == {2} and len(subjects) == 64


def test_a_run_without_calibration_is_measured_on_synthetic_walkers(run, copy):
    (copy / FILE).unlink()
    np.testing.assert_allclose(calibration_of(copy).scenes, calibration_of(run).scenes[1:], atol=1e-3)


def test_calibrating_is_for_ones_own_footage(gaitfast, copy, stores, silhouettes, tmp_path):
    enroll(copy, gallery := tmp_path / "gallery", "Ann", silhouettes(0))
    general, scope = Identifier(copy, gallery).threshold, "in footage like that which calibrated"
    assert scope not in gaitfast("identify", copy, gallery, silhouettes(0))[2]
    assert "--replace" in gaitfast("calibrate", copy, stores["masks"].path)[2]
    code, out, _ = gaitfast("calibrate", copy, stores["masks"].path, "--replace")
    assert code == 0 and "on 14 people" in out  # 6 validation and 8 test subjects
    assert Identifier(copy, gallery).threshold < general
    assert scope in gaitfast("identify", copy, gallery, silhouettes(0))[2]


def test_the_bundled_model_is_calibrated_in_a_copy_that_shares_its_galleries(stores, silhouettes, tmp_path):
    assert (Run("pretrained").path / FILE).exists()
    enroll("pretrained", gallery := tmp_path / "gallery", "Ann", silhouettes(0))
    with pytest.raises(GaitfastError, match="--out"):
        calibrate("pretrained", stores["masks"].path, replace=True)
    calibrate("pretrained", stores["masks"].path, out=tmp_path / "mine")
    assert Identifier(tmp_path / "mine", gallery).is_for_own_footage
    assert not Identifier("pretrained", gallery).is_for_own_footage
    with pytest.raises(GaitfastError, match="exists"):
        calibrate("pretrained", stores["masks"].path, out=tmp_path / "mine")


def test_training_subjects_never_calibrate(tmp_path):
    store = toy.toy_store(tmp_path / "data")
    run = toy.toy_run("mvgsr", store, tmp_path / "run").path
    with pytest.raises(GaitfastError, match=r"only 4 didn't\.$"):
        calibrate(run, store.path, namesakes=True)
    others = toy.toy_store(tmp_path / "others", toy.toy_walks(range(1, 7), "cd", ("000", "045", "090")))
    with pytest.raises(GaitfastError, match="--namesakes"):
        calibrate(run, others.path)
    assert [scene.people for scene in calibrate(run, others.path, namesakes=True).scenes] == [6, 6]
    with pytest.raises(GaitfastError, match="wasn't prepared like"):
        calibrate(run, toy.toy_store(tmp_path / "colour", channels=3).path, replace=True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": torch.tensor(3)}, "version 3, newer"),
        ({"model": torch.zeros(32, dtype=torch.uint8)}, "another model"),
        ({"scenes": torch.zeros(3)}, "damaged"),
    ],
)
def test_a_newer_damaged_or_stale_file_is_refused(change, cause, copy):
    save_tensors(copy / FILE, load_tensors(copy / FILE) | change)
    with pytest.raises(GaitfastError, match=cause):
        calibration_of(copy)


def test_version_1_still_opens(tmp_path):
    """The file is the run's calibration on toy subjects 8 to 12."""
    run = Path(shutil.copytree(VERSION_1_RUN, tmp_path / "run"))
    store = toy.toy_store(tmp_path / "data", toy.toy_walks(range(8, 13)))
    measured = calibrate(run, store.path)
    shutil.copy(Path(__file__).with_name("calibration-version-1.safetensors"), run / FILE)
    kept = calibration_of(run).scenes
    assert len(kept) == len(measured.scenes) + len(CAMERAS)
    np.testing.assert_allclose(kept[: len(measured.scenes)], measured.scenes, atol=1e-2)

import numpy as np
import pytest
import torch

from gaitfast.errors import GaitfastError
from gaitfast.models.gaitnet import pretrainer
from gaitfast.runs.tensors import load_tensors
from gaitfast.synthetic.silhouettes import render_silhouettes
from gaitfast.training import pretrain
from tests.toy import SETTINGS

TINY = SETTINGS["gaitnet"] | {"virtual_subjects": 0}


@pytest.fixture(autouse=True)
def few_people(monkeypatch):
    monkeypatch.setattr(pretrainer, "WHITENING_SUBJECTS", 3)


def weights(path, settings=None, **options):
    run = pretrain("gaitnet", path, settings=TINY | (settings or {}), device="cpu", **options)
    return load_tensors(run.model_file)


def test_a_stopped_run_resumes_bit_for_bit_and_every_part_learns(tmp_path):
    def stop(stage, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        weights(tmp_path / "stopped", checkpoint_every=2, progress=stop)
    whole = weights(tmp_path / "whole")
    torch.testing.assert_close(weights(tmp_path / "stopped"), whole, rtol=0, atol=0)
    untrained = weights(tmp_path / "untrained", {"learning_rate": 1e-12})
    same = {name for name in whole if "batches" not in name and torch.allclose(whole[name], untrained[name])}
    assert same == {"identity.classifier.weight", "identity.classifier.bias"}


@pytest.mark.parametrize(
    ("method", "settings", "cause"),
    [("mvgsr", {}, "can't be pretrained"), ("gaitnet", {"identity_loss": "single"}, "identity_loss=metric")],
)
def test_what_needs_a_store_is_refused(method, settings, cause, tmp_path):
    with pytest.raises(GaitfastError, match=cause):
        pretrain(method, tmp_path / "run", settings=settings)
    assert not (tmp_path / "run" / "run.json").exists()


def test_silhouettes_are_seeded_and_aligned_as_a_stores_are():
    walks = render_silhouettes(np.random.default_rng(0), 30, 2, 4, 3)
    assert np.array_equal(walks, render_silhouettes(np.random.default_rng(0), 30, 2, 4, 3))
    frames = walks.reshape(-1, 64, 64) / 255
    assert np.mean(frames[:, :2].any((1, 2)) & frames[:, -2:].any((1, 2))) > 0.95
    assert np.abs(frames.sum(1) @ np.arange(64) / frames.sum((1, 2)) - 31.5).max() < 0.5
    assert 0.15 < frames.mean() < 0.25

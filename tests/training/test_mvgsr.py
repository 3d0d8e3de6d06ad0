import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from gaitfast.errors import GaitfastError
from gaitfast.models.mvgsr.examples import ExampleTable
from gaitfast.models.mvgsr.network import Mvgsr
from gaitfast.models.mvgsr.settings import MvgsrSettings
from gaitfast.models.mvgsr.trainer import MvgsrTrainer
from gaitfast.models.trainer import TrainingData
from gaitfast.models.views import MISSING
from tests.generation.faces import face_run, face_store
from tests.toy import PROTOCOL, SETTINGS, toy_run, toy_store, toy_walks


def test_an_example_holds_one_subject_with_each_view_in_its_place(tmp_path):
    store, views = toy_store(tmp_path / "data", toy_walks(range(1, 4))[1:]), ["000", "090"]
    table = ExampleTable(store, range(11), views, MvgsrSettings(virtual_subjects=20, mirror=False))
    assert len(table) == 26 and sorted(table.walks[:6].flat) == [MISSING, *range(11)]
    for subject, row in zip(table.subjects, table.walks, strict=True):
        for view, index in zip(views, row, strict=True):
            assert index == MISSING or (store.walks[index].subject, store.walks[index].view) == (
                subject,
                view,
            )
    batch = table.read(np.array([0, 1]))
    assert batch.weights.flatten(1).tolist() == [[0, 1], [1, 1]]
    torch.testing.assert_close(batch.images[:, 1, 0], torch.tensor(store.geis[1:3]))


def test_fusion_weights_are_fitted_on_subjects_not_yet_trained_on(tmp_path, monkeypatch):
    seen, plain_step = [], MvgsrTrainer.step

    def step(self, step, batch):
        validation = {self.store.walks[index].subject for index in self.validation.gallery}
        seen.append(bool(validation & set(self.examples.subjects[batch[0].numpy()])))
        return plain_step(self, step, batch)

    monkeypatch.setattr(MvgsrTrainer, "step", step)
    settings = {"batch_size": 99, "distance": "plain"}  # rescaled, any two distances are alike
    run = toy_run("mvgsr", toy_store(tmp_path / "data"), tmp_path / "run", settings)
    assert seen == [False] * 3 + [True] * 3
    weights = run.load_model().fusion_weights
    assert weights.sum() == pytest.approx(1) and weights[0] != weights[1]


def test_held_out_subjects_fit_the_fusion_weights_and_nobody_sits_out(tmp_path):
    store = toy_store(tmp_path / "data")
    model = Mvgsr(MvgsrSettings(**SETTINGS["mvgsr"] | {"batch_size": 99}), 2)
    trainer = MvgsrTrainer(model, TrainingData(store, PROTOCOL, range(20), range(20, 44)))
    assert len(trainer.batch(0).ids) == len(trainer.examples) and trainer.fitting_steps == {6}
    trainer.fit(6)
    assert model.fusion_weights.sum() == pytest.approx(1) and model.fusion_weights[2] != 0.5


def test_chains_start_at_the_principal_components(tmp_path):
    store = toy_store(tmp_path / "data")
    table = ExampleTable(store, range(44), ["000", "090"], MvgsrSettings(latent_size=3, virtual_subjects=40))
    scores, variance = table.principal_components(table.mean_images())
    small = 4 * F.avg_pool2d(table.read(np.arange(62)).images[:, :, 0], 4).transpose(0, 1).flatten(1)
    left, lengths, _ = torch.linalg.svd(small - small.mean(0), full_matrices=False)
    assert variance == pytest.approx(lengths[0].item() ** 2 / 62, rel=1e-4)
    torch.testing.assert_close((scores.T @ left[:, :3]).abs() / 62**0.5, torch.eye(3), rtol=0, atol=1e-3)


def test_the_paper_recipe_starts_its_chains_at_the_prior_and_takes_its_step(tmp_path):
    model = Mvgsr(replace(MvgsrSettings.paper(), width=1), 2)
    trainer = MvgsrTrainer(model, TrainingData(toy_store(tmp_path / "data"), PROTOCOL, range(28)))
    assert trainer.chains.shape == (14, 100) and trainer.step_limit == math.inf and model.space is None
    assert trainer.chains.std(0).min() > 0.3  # 14 examples have only 13 principal components


def test_settings_for_faces_and_for_walks_do_not_mix(tmp_path):
    with pytest.raises(GaitfastError, match="mirror: is for walkers"):
        face_run(face_store(tmp_path / "faces"), tmp_path / "run", {"mirror": True})
    with pytest.raises(GaitfastError, match="holds walks, not faces"):
        settings = {"faces": True, "mirror": False, "virtual_subjects": 0}
        toy_run("mvgsr", toy_store(tmp_path / "walks"), tmp_path / "run", settings)
    assert not (tmp_path / "run").exists()

import threading

import numpy as np
import pytest
import torch

from gaitfast.data import Walk
from gaitfast.models.gaitnet import GaitNet
from gaitfast.models.settings import GaitNetSettings, MvgsrSettings
from gaitfast.training.examples import MISSING, ExampleTable
from gaitfast.training.gaitnet import GaitNetTrainer, pairable_walks
from gaitfast.training.loader import AHEAD, prefetch
from gaitfast.training.mvgsr import MvgsrTrainer
from gaitfast.training.virtual import draw_physiques, reshape_bodies
from tests.toy import SETTINGS, toy_run, toy_store, toy_walks

CPU = torch.device("cpu")


def test_the_loader_works_ahead_but_not_without_bound():
    made, ahead = [], threading.Event()

    def make_batch(step):
        made.append(step)
        if len(made) > AHEAD:
            ahead.set()
        return [torch.tensor(step)]

    batches = prefetch(make_batch, range(3, 30), CPU)
    assert next(batches) == [3]
    assert ahead.wait(30) and len(made) == AHEAD + 1
    assert [step for (step,) in batches] == list(range(4, 30))


def test_the_loaders_errors_reach_the_loop():
    with pytest.raises(ZeroDivisionError):
        list(prefetch(lambda step: [torch.tensor(1 / step)], range(-2, 2), CPU))


def test_a_pair_is_one_subject_in_two_conditions(tmp_path, monkeypatch):
    store = toy_store(tmp_path / "data")
    model = GaitNet(GaitNetSettings(**SETTINGS["gaitnet"] | {"batch_size": 32}), 1, 14)
    trainer = GaitNetTrainer(model, store, range(len(store.walks)))
    read, frames = [], store.frames
    monkeypatch.setattr(store, "frames", lambda index: read.append(store.walks[index]) or frames(index))
    labels = torch.cat([trainer.batch(step)[1] for step in range(5)])
    assert [int(walk.subject) - 1 for walk in read] == (labels % 11).tolist()
    assert torch.equal(labels[0::2], labels[1::2]) and set(labels.tolist()) == set(range(14))
    assert all(one.condition != other.condition for one, other in zip(read[0::2], read[1::2], strict=True))


def test_short_and_unpaired_walks_are_left_out(tmp_path):
    lengths = {"001": (4, 4), "002": (9, 3), "003": (0, 5, 6)}
    walks = [Walk(subject, "abc"[i], "000", n) for subject, ns in lengths.items() for i, n in enumerate(ns)]
    store = toy_store(tmp_path / "data", walks)
    assert pairable_walks(store, range(7), GaitNetSettings(clip_frames=4)) == [0, 1, 5, 6]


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
    assert batch.present.tolist() == [[0, 1], [1, 1]]
    torch.testing.assert_close(batch.geis[:, 1, 0], torch.tensor(store.geis[1:3]))


def test_fusion_weights_are_fitted_on_subjects_not_yet_trained_on(tmp_path, monkeypatch):
    seen, plain_step = [], MvgsrTrainer.step

    def step(self, step, batch):
        validation = {self.store.walks[index].subject for index in self.validation.gallery}
        seen.append(bool(validation & set(self.examples.subjects[batch[0].numpy()])))
        return plain_step(self, step, batch)

    monkeypatch.setattr(MvgsrTrainer, "step", step)
    run = toy_run("mvgsr", toy_store(tmp_path / "data"), tmp_path / "run", {"batch_size": 99})
    assert seen == [False] * 3 + [True] * 3
    weights = run.load_model().fusion_weights
    assert weights.sum() == pytest.approx(1) and weights[0] != weights[1]


def test_a_physique_changes_virtual_subjects_only_and_all_their_images_alike():
    images = torch.rand(5, 1, 64, 32).expand(5, 2, 64, 32)
    reshaped = reshape_bodies(images, draw_physiques(2, 3, seed=0))
    torch.testing.assert_close(reshaped[:2], images[:2])
    assert (reshaped[2:] - images[2:]).abs().mean((1, 2, 3)).min() > 0.05
    assert torch.equal(reshaped[:, 0], reshaped[:, 1])

import pytest
import torch

from gaitfast.data import Walk
from gaitfast.models.gaitnet.network import GaitNet
from gaitfast.models.gaitnet.settings import GaitNetSettings
from gaitfast.models.gaitnet.trainer import GaitNetTrainer, pairable_walks
from gaitfast.models.virtual import draw_physiques, reshape_bodies
from tests.toy import SETTINGS, toy_store, toy_walks

CPU = torch.device("cpu")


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


def test_a_physique_changes_virtual_subjects_only_and_all_their_images_alike():
    images = torch.rand(5, 1, 64, 32).expand(5, 2, 64, 32)
    reshaped = reshape_bodies(images, draw_physiques(2, 3, seed=0))
    torch.testing.assert_close(reshaped[:2], images[:2])
    assert (reshaped[2:] - images[2:]).abs().mean((1, 2, 3)).min() > 0.05
    assert torch.equal(reshaped[:, 0], reshaped[:, 1])


def test_a_clip_takes_every_few_frames_as_far_as_its_walk_allows(tmp_path):
    walks = [Walk(f"00{s}", c, "000", n) for s in (1, 2) for c, n in zip("abc", (4, 8, 30), strict=True)]
    settings = GaitNetSettings(**SETTINGS["gaitnet"] | {"frame_step": 3})
    trainer = GaitNetTrainer(GaitNet(settings, 1, 5), toy_store(tmp_path / "data", walks), range(6))
    for index, step in enumerate([1, 2, 3]):
        for seed in range(20):
            frames = range(walks[index].length)[trainer._cut(index, trainer.random(seed)).frames]
            assert (len(frames), frames.step) == (4, step)


@pytest.mark.parametrize(
    "looks",
    [
        [["nm-01", "nm-02", "nm-03", "nm-04"], ["bg-01", "bg-02"], ["cl-01"]],
        [["fn00", "fn01", "fs00", "fq01"], ["fb00"]],
        [["s1-01", "s1-05", "s1-09"], ["s1-10", "s1-12"]],
        [["s2-02", "s2-06", "s2-11"], ["s2-07", "s2-09"]],
    ],
)
def test_a_pair_differs_in_appearance(looks, tmp_path):
    look = {condition: number for number, group in enumerate(looks) for condition in group}
    store = toy_store(tmp_path / "data", toy_walks([1, 2], sorted(look)))
    trainer = GaitNetTrainer(
        GaitNet(GaitNetSettings(**SETTINGS["gaitnet"]), 1, 5), store, range(len(store.walks))
    )
    pairs = [
        [store.walks[i].condition for i in trainer._pair(0, trainer.random(seed))] for seed in range(200)
    ]
    assert all(look[first] != look[second] for first, second in pairs)
    assert {second for _, second in pairs} == set(look)

"""The store as a torch `Dataset`, its sampler, and the example that trains on them."""

import runpy
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from gaitfast.data import AlignedWalk, ClipDataset, SubjectSampler, Walk, collate_clips
from gaitfast.errors import GaitfastError
from tests.toy import toy_store, toy_walks, write_store

LENGTHS = [3, 8, 9, 20, 1, 12]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Each frame is filled with its number, from 1."""

    def numbered(index, length):
        frames = np.arange(1, length + 1, dtype=np.uint8).repeat(64 * 64).reshape(-1, 1, 64, 64)
        return AlignedWalk(Walk("cab"[index % 3], str(index), "0", length), frames, None, np.zeros((64, 64)))

    return write_store(tmp_path_factory.mktemp("store"), map(numbered, range(6), LENGTHS), {})


def draws(dataset, item, count=60):
    return [(dataset[item][0][:, 0, 0, 0] - 1).tolist() for _ in range(count)]


@pytest.mark.parametrize(("item", "length"), list(enumerate(LENGTHS)))
def test_clips_reach_every_frame_and_repeat_only_short_walks(store, item, length):
    for ordered in (False, True):
        clips = draws(ClipDataset(store, frames=8, ordered=ordered), item)
        assert {frame for clip in clips for frame in clip} == set(range(length))
        assert {(len(clip), len(set(clip))) for clip in clips} == {(8, min(length, 8))}
    assert all(np.diff(clip).tolist() == [1] * 7 for clip in clips if length >= 8)
    assert all(((np.diff(clip) - 1) % length == 0).all() for clip in clips)
    assert draws(ClipDataset(store, frames=None), item, 1) == [list(range(length))]


def test_lengths_vary_frames_are_skipped_and_a_seed_repeats_them(store):
    dataset = ClipDataset(store.path, [3], frames=(4, 6), ordered=True, skip=2)
    clips = draws(dataset, 0)
    assert set(map(len, clips)) == {4, 5, 6} and min(min(np.diff(clip)) for clip in clips) == 1
    assert {clip[-1] - clip[0] + 1 - len(clip) for clip in clips} == {0, 1, 2}
    torch.manual_seed(0)
    assert draws(dataset, 0) == clips


def test_unequal_clips_are_padded(store):
    dataset = ClipDataset(store, [0, 1, 4], frames=None)
    ((clips, lengths, labels),) = DataLoader(dataset, 3, collate_fn=collate_clips)
    assert (clips.shape, clips.dtype, lengths.tolist()) == ((3, 8, 1, 64, 64), torch.uint8, [3, 8, 1])
    assert clips[0, :, 0, 9, 9].tolist() == [1, 2, 3, 0, 0, 0, 0, 0] and not clips[2, 1:].any()
    assert [dataset.subjects[label] for label in labels] == ["c", "a", "a"]


def test_batches_are_balanced_shared_among_ranks_and_resumed(monkeypatch):
    labels = np.random.default_rng(0).integers(9, size=40) * 3
    sampler = SubjectSampler(labels, subjects=3, walks=4, batches=30, seed=1)
    batches = list(sampler)
    for batch in batches:
        assert list(Counter(labels[batch]).values()) == [4, 4, 4]
        assert len(set(batch)) == sum(min(4, (labels == each).sum()) for each in set(labels[batch]))
    assert set(np.ravel(batches)) == set(range(40)) and list(sampler) != batches

    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        sampler.step = 5
        assert list(sampler)[:25] == [batch[6 * rank : 6 * rank + 6] for batch in batches[5:]]
    with pytest.raises(GaitfastError, match="2 ranks can't share"):
        list(SubjectSampler(labels, 3, 1, 1))
    with pytest.raises(GaitfastError, match="1 to 9 subjects"):
        SubjectSampler(labels, 10, 1, 1)


@pytest.mark.parametrize(
    "options", [{"frames": 0}, {"frames": (5, 4)}, {"skip": 2}, {"indices": []}, {"indices": [6]}]
)
def test_wrong_options_are_named(store, options):
    with pytest.raises(GaitfastError, match=next(iter(options))):
        ClipDataset(store, **options)


def test_the_example_trains_and_writes_a_report(tmp_path, monkeypatch, capsys):
    store = toy_store(tmp_path / "store", toy_walks(range(21, 28), ["fn00", "fn02"], ["090"]))
    sizes = ["--steps=2", "--subjects=3", "--walks=2", "--frames=2", "--width=2"]
    monkeypatch.setattr(sys, "argv", ["", str(store.path), "casia-c", str(tmp_path / "out"), *sizes])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/gaitbase.py"), run_name="__main__")
    assert "{'fn': " in capsys.readouterr().out
    assert "gaitbase on casia-c" in (tmp_path / "out/report.html").read_text()
    assert all(each.isfinite().all() for each in torch.load(tmp_path / "out/weights.pt").values())

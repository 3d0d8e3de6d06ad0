"""Batches of clips from a store, against a loader of one pickle a walk. Both run in one process."""

import pickle
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset

from bench.conftest import Race
from gaitfast.data import ClipDataset, Store, SubjectSampler, collate_clips, prepare

SUBJECTS, WALKS, FRAMES = 64, 24, 30  # 0.5 GB, which is more than a store keeps mapped
BATCHES = 20


class Pickles(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, files: list[Path], labels: list[int], ordered: bool) -> None:
        self.files, self.labels, self.ordered, self.random = files, labels, ordered, np.random.default_rng(0)

    def __getitem__(self, item: int) -> tuple[torch.Tensor, int]:
        with self.files[item].open("rb") as file:
            walk = pickle.load(file)
        if self.ordered:
            start = self.random.integers(len(walk) - FRAMES + 1)
            return torch.from_numpy(walk[start : start + FRAMES]), self.labels[item]
        return torch.from_numpy(walk[self.random.permutation(len(walk))[:FRAMES]]), self.labels[item]


@pytest.fixture(scope="module")
def data(tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[Store, list[Path]]]:
    """Walks of 50 to 110 frames. CASIA-B's have about 80 on average."""
    root, random, files = tmp_path_factory.mktemp("clips"), np.random.default_rng(0), []
    for subject, walk in np.ndindex(SUBJECTS, WALKS):
        masks = abs(np.arange(64) - 31.5) < random.integers(4, 16, (random.integers(50, 111), 64, 1))
        files.append(root / f"pickles/{subject + 1:03d}/nm-{walk:02d}/090/090.pkl")
        files[-1].parent.mkdir(parents=True)
        files[-1].write_bytes(pickle.dumps(masks.astype(np.uint8) * 255))
    prepare(root / "pickles", root / "store")
    yield Store(root / "store"), files


@pytest.mark.parametrize("ordered", [False, True], ids=["unordered", "ordered"])
def test_clips(race: Race, data: tuple[Store, list[Path]], ordered: bool) -> None:
    ours = ClipDataset(data[0], frames=FRAMES, ordered=ordered)
    theirs = Pickles(data[1], ours.labels, ordered)
    store, pickles = (
        DataLoader(dataset, batch_sampler=SubjectSampler(ours.labels, 8, 16, BATCHES), collate_fn=collate)
        for dataset, collate in ((ours, collate_clips), (theirs, None))
    )
    race(lambda: sum(1 for _ in store), {"one pickle a walk": lambda: sum(1 for _ in pickles)}, target=1.5)

"""A store for your own training loop: a torch `Dataset` of clips, a P×K batch sampler, and padding."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import Dataset, Sampler

from gaitfast.core.files import PathLike
from gaitfast.data.store import Store
from gaitfast.errors import GaitfastError


class ClipDataset(Dataset[tuple[Tensor, int]]):
    """Each item is a random clip of one walk, uint8 `[T, C, 64, 64]`, and the number of its subject.

    Clips follow torch's random state, so `torch.manual_seed` repeats them.

    Args:
        store: a store, or its path.
        indices: of the walks in `store.walks`, such as a protocol's training walks. By default all.
        frames: a clip's length; or its least and its most, for a random one; or None for whole walks.
        ordered: whether frames follow one another, going round a short walk again. Otherwise they are drawn
            from anywhere, and repeat only once a short walk has given all its frames.
        skip: an ordered clip is drawn from a stretch that is longer by this many frames, and leaves them out.

    Attributes:
        subjects: their names, in the order of their numbers.
        labels: each item's number.
    """

    def __init__(
        self,
        store: PathLike,
        indices: Sequence[int] | None = None,
        *,
        frames: int | tuple[int, int] | None = 30,
        ordered: bool = False,
        skip: int = 0,
    ) -> None:
        self.store = store if isinstance(store, Store) else Store(store)
        self.indices = list(range(len(self.store.walks)) if indices is None else map(int, indices))
        self.frames = (frames, frames) if isinstance(frames, int) else frames
        self.ordered, self.skip = ordered, skip
        if self.frames is not None and not 1 <= self.frames[0] <= self.frames[1]:
            raise GaitfastError(f"frames must be at least 1, or the least and then the most; not {frames}.")
        if skip < 0 or (skip and not ordered):
            raise GaitfastError(f"skip must be 0, or for ordered clips a number of frames; not {skip}.")
        if not self.indices or not 0 <= min(self.indices) <= max(self.indices) < len(self.store.walks):
            raise GaitfastError(
                f"Give the indices of some of the {len(self.store.walks):,} walks in the store."
            )
        walks = [self.store.walks[index] for index in self.indices]
        if not all(walk.length for walk in walks):
            raise GaitfastError(f"{self.store.path} holds only GEIs, which have no frames.")
        subjects, labels = np.unique([walk.subject for walk in walks], return_inverse=True)
        self.subjects: list[str] = subjects.tolist()
        self.labels: list[int] = labels.tolist()

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, item: int) -> tuple[Tensor, int]:
        walk = self.store.frames(self.indices[item])
        return torch.from_numpy(walk.take(self._draw(len(walk)), 0, mode="wrap")), self.labels[item]

    def _draw(self, length: int) -> np.ndarray:
        """The numbers of a clip's frames, which wrap around at `length`."""
        if self.frames is None:
            return np.arange(length)
        least, most = self.frames
        count = least if least == most else least + _below(most - least + 1)
        if not self.ordered:
            return np.resize(torch.randperm(length).numpy(), count)
        stretch = count + self.skip
        start = _below(length - stretch + 1 if stretch <= length else length)
        return start + (np.sort(torch.randperm(stretch).numpy()[:count]) if self.skip else np.arange(count))


def _below(limit: int) -> int:
    return int(torch.randint(limit, ()))


class SubjectSampler(Sampler[list[int]]):
    """A loader's `batch_sampler`: batches of P subjects with K walks each, as a triplet loss needs.

    Under `torchrun` every rank draws the same batch, and takes an equal share of it.

    Args:
        labels: each item's subject, such as `ClipDataset.labels`.
        subjects: P, who all differ.
        walks: K. A subject's walks repeat only once all of them are in the batch.
        batches: in one pass over the loader. The next pass goes on with new ones.
        seed: it must be the same on all ranks.

    Attributes:
        step: the number of the next batch, which with the seed decides it. Set it to resume training.
    """

    def __init__(self, labels: Sequence[int], subjects: int, walks: int, batches: int, seed: int = 0) -> None:
        _, counts = np.unique(labels, return_counts=True)
        self.items = np.split(np.argsort(labels, kind="stable"), counts.cumsum()[:-1])
        self.subjects, self.walks, self.batches, self.seed, self.step = subjects, walks, batches, seed, 0
        if not 1 <= subjects <= len(counts) or walks < 1 or batches < 0 or seed < 0:
            raise GaitfastError(
                f"A batch takes 1 to {len(counts):,} subjects here, with at least 1 walk each, and batches "
                f"and seed can't be negative. They are {subjects}, {walks}, {batches} and {seed}."
            )

    def __len__(self) -> int:
        return self.batches

    def __iter__(self) -> Iterator[list[int]]:
        rank, ranks = _rank_and_ranks()
        if self.subjects * self.walks % ranks:
            raise GaitfastError(
                f"{ranks} ranks can't share a batch of {self.subjects} × {self.walks} equally."
            )
        for _ in range(self.batches):
            random = np.random.default_rng([self.seed, self.step])
            self.step += 1
            chosen = random.choice(len(self.items), self.subjects, replace=False)
            batch = np.array([np.resize(random.permutation(self.items[each]), self.walks) for each in chosen])
            yield batch.reshape(ranks, -1)[rank].tolist()


def _rank_and_ranks() -> tuple[int, int]:
    if dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


class ClipBatch(NamedTuple):
    """What `collate_clips` gives."""

    clips: Tensor  # uint8 [N, longest, C, 64, 64], with zeros after each clip's end
    lengths: Tensor  # int64 [N], as `ops.pool_strips` takes them
    labels: Tensor  # int64 [N]


def collate_clips(items: Sequence[tuple[Tensor, int]]) -> ClipBatch:
    """A loader's `collate_fn` for clips of any lengths: `(clips, lengths, labels)`, padded with zeros."""
    lengths = [len(clip) for clip, _ in items]
    padding = items[0][0].new_zeros(max(lengths) - min(lengths), *items[0][0].shape[1:])
    pieces = [piece for clip, _ in items for piece in (clip, padding[: max(lengths) - len(clip)])]
    clips = torch.cat(pieces).unflatten(0, (len(items), -1))
    return ClipBatch(clips, torch.tensor(lengths), torch.tensor([label for _, label in items]))

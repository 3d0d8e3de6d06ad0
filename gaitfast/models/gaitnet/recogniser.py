"""Recognition with GaitNet: the cosine between the features of whole walks."""

from collections.abc import Iterator, Sequence
from copy import copy
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn

from gaitfast.core.devices import autocast
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.models.gaitnet.network import GaitNet, central_columns
from gaitfast.models.gaitnet.rows import pool_rows
from gaitfast.models.gaitnet.swap import choose_walks, swap_grid
from gaitfast.models.recogniser import FeatureStream, Recogniser

FRAMES_AT_ONCE = 128


class _Scanner:
    """Takes walks of one length through the encoder, a piece at a time."""

    def __init__(self, model: GaitNet, device: torch.device) -> None:
        self.model, self.device = model, device
        self.span = model.settings.clip_frames * model.settings.frame_step  # clips never straddle two
        self.length = 0  # of the frames that have been through the encoder
        self.pooled_maps: list[Tensor] = []

    def poses(self, walks: Sequence[np.ndarray]) -> Tensor:
        """The poses that the LSTM reads from each walk's next frames, which must start at a whole `span`."""
        columns, poses = self.model.settings.columns, []
        piece = max(1, FRAMES_AT_ONCE // self.span) * self.span
        for start in range(0, len(walks[0]), piece):
            clips = np.stack([central_columns(frames[start : start + piece], columns) for frames in walks])
            mirrored = self.model.add_mirrors(torch.from_numpy(clips).to(self.device))
            pooled, pose = self.model.scan(mirrored.float().div_(255))
            self.length += clips.shape[1]
            if self.pooled_maps:
                share = clips.shape[1] / self.length
                pooled = [old.lerp(new, share) for old, new in zip(self.pooled_maps, pooled, strict=True)]
            self.pooled_maps = pooled
            poses.append(pose)
        return torch.cat(poses, 1)

    def rows(self) -> list[Tensor]:
        return [pool_rows(maps) for maps in self.pooled_maps]


class GaitNetRecogniser(Recogniser):
    def __init__(self, model: GaitNet, precision: str = "float32") -> None:
        super().__init__(next(model.parameters()).device, precision)
        self.model = model.eval()
        self.example_frames = 3 * model.settings.frame_step

    def scores(self, probes: Tensor, gallery: Tensor, sizes: Sequence[int]) -> dict[str, Tensor]:
        """With row features, the cosine is the sum of the scores `lstm` and `rows`."""
        if len(self.model.parts) == 1:
            return super().scores(probes, gallery, sizes)
        pieces = (features.split(list(self.model.parts.values()), 1) for features in (probes, gallery))
        lstm, rows = map(self.similarity, *pieces)
        return {"cosine": lstm + rows, "rows": rows, "lstm": lstm}

    def stream(self, view: str | None = None) -> FeatureStream:
        return _Stream(self)

    def embed(self, clips: Tensor, view: str | None = None) -> Tensor:
        return self.model.describe(central_columns(clips, self.model.settings.columns))

    def swap_grid(
        self, store: Store, indices: Sequence[int], appearance: str | None = None, pose: str | None = None
    ) -> np.ndarray | None:
        if not self.model.settings.reconstruction_weight:
            return None
        return swap_grid(self.model, store, *choose_walks(store, indices, appearance, pose))

    def parts(self, store: Store, indices: Sequence[int]) -> dict[str, Tensor]:
        """The parts of these walks' features, before whitening."""
        if not all(store.walks[index].length for index in indices):
            raise GaitfastError(f"GaitNet needs frames, but {store.path} has walks that are GEIs alone.")
        poses: list[Tensor] = []
        rows = []
        for walks in _equally_long(store, indices):
            scanner = _Scanner(self.model, self.device)
            poses += scanner.poses([self.model.pixels(store, index) for index in walks])
            rows.append(scanner.rows())
        padded = nn.utils.rnn.pad_sequence(poses, batch_first=True)
        gait = self.model.gait_feature(padded, torch.tensor([len(pose) for pose in poses]))
        return self.model.summarise([torch.cat(layer) for layer in zip(*rows, strict=True)], gait)

    def describe(self, store: Store, indices: Sequence[int]) -> Tensor:
        parts = self.parts(store, indices)
        with autocast(self.device, "float32"):
            return self.model.join(parts)

    def _batches(self, store: Store, indices: Sequence[int], size: int) -> Iterator[Sequence[int]]:
        """By length, so that short walks share the encoder and the LSTM reads little padding."""
        return super()._batches(store, sorted(indices, key=lambda index: store.walks[index].length), size)


def _equally_long(store: Store, indices: Sequence[int]) -> Iterator[list[int]]:
    """The walks in their order, in groups of one length that take no more memory than a long walk."""
    for length, group in groupby(indices, lambda index: store.walks[index].length):
        walks, size = list(group), max(1, FRAMES_AT_ONCE // length)
        yield from (walks[start : start + size] for start in range(0, len(walks), size))


class _Stream(FeatureStream):
    """Frames are taken in whole spans. The rest wait, and join a copy for each reading."""

    def __init__(self, recogniser: GaitNetRecogniser) -> None:
        self.model, self.device, self.precision = recogniser.model, recogniser.device, recogniser.precision
        self.scanner = _Scanner(self.model, self.device)
        self.waiting: np.ndarray | None = None
        self.state: tuple[Tensor, Tensor] | None = None
        self.total = torch.zeros((), device=self.device)  # of the LSTM's outputs

    def push(self, frames: np.ndarray, masks: np.ndarray) -> None:
        frames = frames if frames.shape[1] == self.model.channels else masks[:, None]
        frames = frames if self.waiting is None else np.concatenate([self.waiting, frames])
        whole = len(frames) - len(frames) % self.scanner.span
        self._take(frames[:whole])
        self.waiting = frames[whole:].copy()

    @torch.no_grad()
    def feature(self) -> Tensor:
        assert self.waiting is not None, "a stream has no feature before its first frame"
        ended = copy(self)
        ended.scanner = copy(self.scanner)
        ended._take(self.waiting)
        return self.model.join(self.model.summarise(ended.scanner.rows(), ended.total))[0]

    @torch.no_grad()
    def _take(self, frames: np.ndarray) -> None:
        if len(frames):
            with autocast(self.device, self.precision):
                poses = self.scanner.poses([frames])
            outputs, self.state = self.model.identity.lstm(poses.float(), self.state)
            self.total = self.total + outputs.sum(1)

"""Trains GaitNet on pairs of clips."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from gaitfast.core import distributed
from gaitfast.core.devices import autocast
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.models.gaitnet.losses import metric_loss
from gaitfast.models.gaitnet.network import GaitNet, central_columns
from gaitfast.models.gaitnet.recogniser import GaitNetRecogniser
from gaitfast.models.gaitnet.settings import GaitNetSettings
from gaitfast.models.trainer import Trainer, descend
from gaitfast.models.virtual import draw_physiques, draw_widths, reshape_bodies
from gaitfast.models.whitening import FLOOR, LowRankWhitening
from gaitfast.protocols.labels import appearance_of

logger = logging.getLogger(__name__)

WHITENING_WALKS = 1024
WALKS_A_SUBJECT = 8  # at least, among those


class _Cut(NamedTuple):
    """How one clip is taken from the store."""

    walk: int
    frames: slice
    colours: np.ndarray
    mirrored: bool


class Clips(NamedTuple):
    """A GaitNet batch, as `GaitNet.forward` describes it."""

    frames: Tensor  # uint8 [B, T, C, 64, columns]
    labels: Tensor  # int64 [B]
    t1: Tensor  # int64 [K]
    t2: Tensor  # int64 [K]
    physiques: Tensor | None = None  # float32 [B, 3, 64], where some clips stand for virtual subjects


def gaitnet_step(
    model: GaitNet | DistributedDataParallel, optimizer: torch.optim.Optimizer, batch: Clips
) -> dict[str, Tensor]:
    """Trains the encoder, the decoder and the LSTM jointly on eq. 10."""
    clips = batch.frames.float().div_(255)
    if batch.physiques is not None:
        clips = reshape_bodies(clips.flatten(1, 2), batch.physiques).view_as(clips)
    settings = distributed.unwrap(model).settings
    with autocast(clips.device, settings.precision):
        losses, rows = model(clips, batch.labels, batch.t1, batch.t2)
        if rows is not None:
            losses["metric"] = settings.metric_weight * metric_loss(rows, batch.labels, settings.temperature)
    descend(optimizer, torch.stack(list(losses.values())).sum())
    return {name: loss.detach() for name, loss in losses.items()}


def pairable_walks(store: Store, indices: Sequence[int], settings: GaitNetSettings) -> list[int]:
    """The walks that fill a clip, of the subjects who have two such walks for eq. 4 to compare."""
    long_enough = [index for index in indices if store.walks[index].length >= settings.clip_frames]
    groups = [walks for walks in _by_subject(store, long_enough) if len(walks) > 1]
    if len(groups) < 2:
        raise GaitfastError(
            f"GaitNet needs two training subjects with two walks of {settings.clip_frames} frames each, and "
            f"{store.path} has {len(groups)}. The setting clip_frames lowers the length."
        )
    kept = [index for walks in groups for index in walks]
    if len(kept) < len(indices):
        logger.info(
            "Leaving out %d of %d training walks: shorter than %d frames, or their subject's only one.",
            *(len(indices) - len(kept), len(indices), settings.clip_frames),
        )
    return kept


class PairTrainer(Trainer[GaitNet]):
    """What training on a store and pretraining share."""

    def __init__(self, model: GaitNet) -> None:
        settings = model.settings
        if settings.batch_size % (2 * distributed.size()):
            raise GaitfastError(
                f"{settings.batch_size // 2} pairs of clips don't divide among {distributed.size()} "
                f"ranks. Set batch_size to a multiple of {2 * distributed.size()}."
            )
        super().__init__(model)
        self.fitting_steps = {settings.steps} if settings.whiten else set()
        if settings.kept_whitening:
            self.first_whitenings = deepcopy(model.whitenings)  # a fit overwrites the model's

    def step(self, step: int, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        return gaitnet_step(self.replica, self.optimizer, Clips(*batch))

    def _assemble(
        self, clips: np.ndarray, labels: np.ndarray, physiques: Tensor, random: np.random.Generator
    ) -> list[Tensor]:
        """The fields of `Clips`, from this rank's clips with their labels and physiques."""
        settings = self.model.settings
        t2 = random.permutation(settings.clip_frames)[: settings.decoded_frames]
        t1 = random.integers(settings.clip_frames, size=len(t2))
        batch = [torch.from_numpy(array) for array in (clips, labels, t1, t2)]
        if not (settings.virtual_subjects or settings.width_jitter):
            return batch
        jitter = draw_widths(settings.batch_size, int(random.integers(2**63)))
        return [*batch, physiques + settings.width_jitter * jitter[distributed.share(len(jitter))]]

    def _whiten(self, parts: dict[str, Tensor], labels: Tensor, floor: float = FLOOR) -> None:
        for name, features in parts.items():
            whitening = cast(LowRankWhitening, self.model.whitenings[name])
            whitening.fit(features.cpu(), labels, floor)
            if share := self.model.settings.kept_whitening:
                whitening.add(cast(LowRankWhitening, self.first_whitenings[name]), share)
        self.model.train()


class GaitNetTrainer(PairTrainer):
    def __init__(self, model: GaitNet, store: Store, indices: Sequence[int]) -> None:
        super().__init__(model)
        settings = model.settings
        self.store = store
        self.subjects = _by_subject(store, indices)
        conditions = {store.walks[index].condition for index in indices}
        self.appearances = {condition: appearance_of(condition) for condition in conditions}
        self.physiques = draw_physiques(len(self.subjects), settings.virtual_subjects, settings.seed)

    def batch(self, step: int) -> Sequence[Tensor]:
        settings, random = self.model.settings, self.random(step)
        labels = np.resize(random.permutation(len(self.physiques)), settings.batch_size // 2)
        cuts = [self._cut(index, random) for label in labels.tolist() for index in self._pair(label, random)]
        own = distributed.share(settings.batch_size)
        clips, labels = np.stack([self._read(cut) for cut in cuts[own]]), labels.repeat(2)[own]
        return self._assemble(clips, labels, self.physiques[labels.tolist()], random)

    @torch.no_grad()
    def fit(self, done: int) -> None:
        """Fits the whitening on whole walks of the real subjects."""
        random = self.random(done)
        each = max(WALKS_A_SUBJECT, WHITENING_WALKS // len(self.subjects))
        drawn = [
            (index, label)
            for label in random.permutation(len(self.subjects)).tolist()
            for index in random.permutation(self.subjects[label])[:each].tolist()
        ]
        walks, labels = torch.tensor(drawn[:WHITENING_WALKS]).T
        by_length = torch.tensor([self.store.walks[index].length for index in walks]).argsort(stable=True)
        recogniser = GaitNetRecogniser(self.model)
        batches = [recogniser.parts(self.store, batch.tolist()) for batch in walks[by_length].split(64)]
        parts = {name: torch.cat([batch[name] for batch in batches]).cpu() for name in self.model.parts}
        self._whiten({name: part[by_length.argsort()] for name, part in parts.items()}, labels)

    def _pair(self, label: int, random: np.random.Generator) -> tuple[int, int]:
        """Two walks of a subject that differ in appearance (eq. 4), or failing that in their condition."""
        first, *others = random.permutation(self.subjects[label % len(self.subjects)]).tolist()
        condition = self.store.walks[first].condition
        others = [i for i in others if self.store.walks[i].condition != condition] or others
        if self.model.settings.pair_by == "appearance":
            looks = self.appearances
            others = [i for i in others if looks[self.store.walks[i].condition] != looks[condition]] or others
        return first, others[0]

    def _cut(self, index: int, random: np.random.Generator) -> _Cut:
        """A walk too short for `frame_step` gives frames that lie closer together."""
        settings, length = self.model.settings, self.store.walks[index].length
        gaps = settings.clip_frames - 1
        step = min(settings.frame_step, (length - 1) // gaps) if gaps else 1
        start = int(random.integers(length - gaps * step))
        channels = self.store.channels
        colours = random.permutation(channels) if settings.shuffle_colours else np.arange(channels)
        mirrored = settings.mirror and random.random() < 0.5
        return _Cut(index, slice(start, start + gaps * step + 1, step), colours, mirrored)

    def _read(self, cut: _Cut) -> np.ndarray:
        clip = central_columns(self.store.frames(cut.walk)[cut.frames], self.model.settings.columns)
        return clip[:, cut.colours, :, ::-1] if cut.mirrored else clip[:, cut.colours]


def _by_subject(store: Store, indices: Sequence[int]) -> list[list[int]]:
    groups = defaultdict(list)
    for index in indices:
        groups[store.walks[index].subject].append(index)
    return list(groups.values())
